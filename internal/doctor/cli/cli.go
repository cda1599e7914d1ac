// Package cli is the program around package doctor: its flags, output and exit
// status.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/crikit/crikit/internal/doctor"
	"github.com/crikit/crikit/internal/liveness"
)

const usage = `Usage:
  doctor [-json] FILE...
  doctor [-json] [-timeout 10s] [-kernel] -endpoint unix:///path/to/runtime.sock
  doctor -version

Names the faults that a node has, their causes and the way out. It changes nothing.

A FILE (- for standard input) holds any of these, as pasted in a bug report:
  the logs of the kubelet, containerd or CRI-O
  kubectl describe pod, or kubectl get events
  crictl ps -a, pods, stats, statsp or inspect, as a table, JSON or YAML
  the kubelet's metrics, or their error

  -kernel           also ask this machine's kernel which containers are alive;
                    use it only on the endpoint's node
  -cgroup-root DIR  where -kernel finds the node's cgroups (/sys/fs/cgroup)

Exit status: 0 healthy, 1 findings, 2 input that cannot be read or judged.
`

type config struct {
	json, kernel, version bool
	endpoint, cgroupRoot  string
	timeout               time.Duration
	files                 []string
}

// Run runs the doctor with a command line, and returns its exit status.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	c, err := parseArgs(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "doctor: %s\n\n%s", doctor.Printable(err.Error()), usage)
		return 2
	case c.version:
		fmt.Fprintln(stdout, "doctor", version())
		return 0
	}

	r := c.diagnose(stdin)
	write := r.WriteText
	if c.json {
		write = r.WriteJSON
	}
	if err := write(stdout); err != nil {
		r.Errors = append(r.Errors, err.Error())
	}
	for _, text := range slices.Concat(r.Errors, r.Undecided) {
		fmt.Fprintln(stderr, "doctor:", doctor.Printable(text))
	}
	return r.Status()
}

func (c config) diagnose(stdin io.Reader) *doctor.Report {
	if c.endpoint == "" {
		return doctor.Files(c.files, stdin)
	}
	var cgroups *liveness.Cgroups
	if c.kernel {
		cgroups = &liveness.Cgroups{Root: c.cgroupRoot}
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	return doctor.Endpoint(ctx, c.endpoint, cgroups)
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}

func parseArgs(args []string) (c config, err error) {
	flags := flag.NewFlagSet("doctor", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.json, "json", false, "")
	flags.BoolVar(&c.kernel, "kernel", false, "")
	flags.BoolVar(&c.version, "version", false, "")
	flags.StringVar(&c.endpoint, "endpoint", "", "")
	flags.StringVar(&c.cgroupRoot, "cgroup-root", "", "")
	flags.DurationVar(&c.timeout, "timeout", 10*time.Second, "")
	// Flags may follow files too.
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return c, err
		}
		args = flags.Args()
		for first := true; len(args) > 0 && (first || !strings.HasPrefix(args[0], "-")); first = false {
			c.files, args = append(c.files, args[0]), args[1:]
		}
	}
	switch {
	case c.version:
	case (c.endpoint == "") == (len(c.files) == 0):
		return c, errors.New("give either files or -endpoint")
	case c.timeout <= 0:
		return c, errors.New("-timeout must be positive")
	case c.kernel && c.endpoint == "":
		return c, errors.New("-kernel needs -endpoint")
	case c.cgroupRoot != "" && !c.kernel:
		return c, errors.New("-cgroup-root needs -kernel")
	}
	return c, nil
}
