// Proxy stands between an unmodified kubelet and an unmodified CRI runtime. It
// makes reported creation times agree with attempts, stops a container in
// unknown state before it is recreated or removed, and drops dead duplicates
// from stats. Everything else it forwards.
//
// Usage:
//
//	proxy -listen SOCKET -runtime SOCKET [-report-only] [-evict]
//	proxy -print-unit
//
// See docs/proxy.md.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/crikit/crikit/internal/proxy"
	"github.com/crikit/crikit/reservation/reservationcri"
)

//go:embed crikit-proxy.service
var unit string

// drainTime is how long calls under way may take at shutdown. The kubelet has no
// runtime meanwhile, and calls it down after 30 seconds.
const drainTime = 10 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

type config struct {
	listen, runtime   string
	evict, reportOnly bool
}

// run returns the exit status: 2 for bad usage, 1 for any other failure.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	var c config
	flags := flag.NewFlagSet("proxy", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&c.listen, "listen", "", "the `socket` to make for the kubelet (required)")
	flags.StringVar(&c.runtime, "runtime", "", "the runtime's `socket` (required)")
	flags.BoolVar(&c.reportOnly, "report-only", false, "log what would be done, and change nothing")
	flags.BoolVar(&c.evict, "evict", false, "remove an exited container or stopped sandbox whose name is asked for;\nits status is lost, and finished work can run again")
	printUnit := flags.Bool("print-unit", false, "print a systemd unit and exit")
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	logger := log.New(stderr, "", log.LstdFlags)
	if os.Getenv("JOURNAL_STREAM") != "" {
		logger.SetFlags(0) // the journal has its own times
	}
	if flags.NArg() > 0 {
		fmt.Fprintf(stderr, "unexpected argument %q; see -h\n", flags.Arg(0))
		return 2
	}
	if *printUnit {
		fmt.Fprint(stdout, unit)
		return 0
	}
	if err := errors.Join(socketPath("-listen", &c.listen), socketPath("-runtime", &c.runtime)); err != nil {
		fmt.Fprintln(stderr, err)
		return 2
	}
	if err := serve(ctx, c, logger); err != nil {
		logger.Print(err)
		return 1
	}
	return 0
}

// maxSocketPath is Linux's limit.
const maxSocketPath = 107

// socketPath turns a flag's value, a path or a unix:// endpoint, into a path.
func socketPath(name string, value *string) error {
	*value = strings.TrimPrefix(*value, "unix://")
	switch path := *value; {
	case path == "":
		return fmt.Errorf("%s is required; see -h", name)
	case strings.Contains(path, "://"):
		return fmt.Errorf("%s %q: only a path or a unix:// endpoint will do", name, path)
	case path[0] == '@':
		return fmt.Errorf("%s %q: an abstract socket is open to every user; give a path", name, path)
	case len(path) > maxSocketPath:
		return fmt.Errorf("%s %q: a socket's path has at most %d bytes", name, path, maxSocketPath)
	}
	return nil
}

func serve(ctx context.Context, c config, logger *log.Logger) error {
	opts := proxy.Options{
		Dial: func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", c.runtime)
		},
		Evict: c.evict, ReportOnly: c.reportOnly,
		Log: func(line string) { logger.Print(line) },
	}
	// This suffix is also how the kubelet recognises CRI-O.
	const crio = "crio.sock"
	if strings.HasSuffix(c.runtime, crio) {
		opts.Style = reservationcri.CRIO
	}
	if strings.HasSuffix(c.runtime, crio) != strings.HasSuffix(c.listen, crio) {
		logger.Printf("warning: only one of the two sockets ends in %s, by which the kubelet chooses its source of stats", crio)
	}
	p, err := proxy.New(opts)
	if err != nil {
		return err
	}
	defer p.Close()

	listener, err := listen(c.listen)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", c.listen, err)
	}
	defer listener.Close()
	if sameFile(c.listen, c.runtime) {
		return fmt.Errorf("-listen and -runtime are both %s", c.listen)
	}
	failed := make(chan error, 1)
	go func() { failed <- p.Serve(listener) }()
	logger.Printf("forwarding %s to %s (report-only=%t, evict=%t)", c.listen, c.runtime, c.reportOnly, c.evict)
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		logger.Printf("warning: notify systemd: %v", err)
	}

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	logger.Print("shutting down")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	p.Shutdown(drain)
	return <-failed
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
