// Package cli is the program around package proxy: its flags, socket, log and
// metrics.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"google.golang.org/grpc/grpclog"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/internal/proxy"
)

const (
	// flushTime is how long the log's reader has to take the last lines.
	flushTime = time.Second
	// crioSuffix is how the kubelet knows CRI-O. On any other socket it changes
	// its source of stats, and loses the image filesystem.
	crioSuffix = "run/crio/crio.sock"
)

// Main takes over the process, and returns its exit status: 2 for bad usage, and
// 1 for any other failure. -print-unit prints unit.
func Main(unit string) int {
	// Go ends a program whose standard error is a closed pipe.
	signal.Ignore(syscall.SIGPIPE)
	// A panic would otherwise exit with 2, after which the unit is not restarted.
	debug.SetTraceback("crash")
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once

	log, flush := newLogger(os.Stderr)
	defer flush(flushTime)
	// gRPC would write its own errors to standard error, and block there.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(log.Handler(), slog.LevelError).Writer()))
	return program{unit, os.Stdout, os.Stderr, log}.run(ctx, os.Args[1:])
}

type program struct {
	unit           string
	stdout, stderr io.Writer
	log            *slog.Logger
}

func (p program) run(ctx context.Context, args []string) int {
	var c config
	flags := c.flags()
	flags.SetOutput(p.stderr)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 0:
		fmt.Fprintf(p.stderr, "unexpected argument %q; see -h\n", flags.Arg(0))
		return 2
	case c.printUnit:
		fmt.Fprint(p.stdout, p.unit)
		return 0
	case c.version:
		fmt.Fprintln(p.stdout, flags.Name(), version())
		return 0
	}
	if err := c.complete(); err != nil {
		fmt.Fprintln(p.stderr, err)
		return 2
	}

	var given []string
	flags.Visit(func(f *flag.Flag) {
		if given = append(given, "-"+f.Name+"="+f.Value.String()); f.Name == "evict" {
			p.log.Warn("-evict is deprecated: use -remove-exited")
		}
	})
	if strings.HasSuffix(c.listen, crioSuffix) != strings.HasSuffix(c.runtime, crioSuffix) {
		p.log.Warn("only one of the two sockets ends in " + crioSuffix + ", by which the kubelet chooses its source of stats")
	}
	if c.check {
		runtime, err := check(ctx, c)
		if err != nil {
			fmt.Fprintln(p.stderr, err)
			return 1
		}
		fmt.Fprintf(p.stdout, "the flags are valid, and %s answers on %s\n", runtime, c.runtime)
		return 0
	}
	if err := serve(ctx, c, p.log, strings.Join(given, " ")); err != nil {
		p.log.Error("exiting", "err", err)
		return 1
	}
	return 0
}

// version is the module's tag or commit, as the go command recorded it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}

// serve forwards calls until ctx ends.
func serve(ctx context.Context, c config, log *slog.Logger, flags string) error {
	counts := newCounters(c.interceptor.ReportOnly)
	c.interceptor.OnEvent = func(ctx context.Context, e crikit.Event) {
		counts.add(e)
		logEvent(ctx, log, e)
	}
	p, err := proxy.New(proxy.Options{Dial: c.dial, Socket: c.runtime, Interceptor: c.interceptor, Log: log})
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
	if c.metrics != "" {
		// A node without metrics is better than a node without a runtime.
		if stop, err := counts.serve(c.metrics, p.Forwarded, log); err != nil {
			log.Error("cannot serve metrics", "err", err)
		} else {
			defer stop()
		}
	}
	log.Info("forwarding", "version", version(), "flags", flags)
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		log.Warn("cannot notify systemd", "err", err)
	}
	defer watchRuntime(ctx, p, counts, log)()

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	log.Info("shutting down")
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.drain)
	defer cancel()
	p.Shutdown(drain)
	return <-failed
}

func (c config) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", c.runtime)
}

// watchRuntime logs and counts the runtime's outages until stop is called.
func watchRuntime(ctx context.Context, p *proxy.Proxy, counts *counters, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		p.WatchRuntime(ctx, func(connected bool) {
			// The number makes each outage's lines new to the log, which drops repeats.
			switch outages := counts.setConnected(connected); {
			case !connected:
				log.Error("lost the runtime: calls fail until its socket answers", "outage", outages)
			case outages > 0:
				log.Info("regained the runtime", "outage", outages)
			}
		})
	}()
	return func() {
		cancel()
		<-ended
	}
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
