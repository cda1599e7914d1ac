package cli

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// maxSocketPath is Linux's limit.
const maxSocketPath = 107

type config struct {
	listen, runtime           string
	metrics                   string
	drain                     time.Duration
	interceptor               crikit.Options
	check, printUnit, version bool
}

// flags returns the flags that fill c.
func (c *config) flags() *flag.FlagSet {
	f, o := flag.NewFlagSet("crikit-proxy", flag.ContinueOnError), &c.interceptor
	f.StringVar(&c.listen, "listen", "", "the `socket` to make for the kubelet (required)")
	f.StringVar(&c.runtime, "runtime", "", "the runtime's `socket` (required)")
	f.StringVar(&c.metrics, "metrics-listen", "", "serve Prometheus metrics at http://`host:port`/metrics, without authentication")
	// With flushTime, the default keeps within ten seconds. The kubelet has no
	// runtime meanwhile, and calls it down after 30.
	f.DurationVar(&c.drain, "drain-timeout", 8*time.Second, "how long calls other than stops may take after SIGTERM")
	f.BoolVar(&c.check, "check", false, "check the other flags and ask the runtime for its version, then exit")
	f.BoolVar(&c.printUnit, "print-unit", false, "print a systemd unit and exit")
	f.BoolVar(&c.version, "version", false, "print the version and exit")

	f.BoolVar(&o.ReportOnly, "report-only", false, "log what would be done, and change nothing")
	f.DurationVar(&o.LookupTimeout, "lookup-timeout", 0, "how long a call may wait for the proxy's own lookups (default 5s)")
	f.DurationVar(&o.CreateTimeout, "create-timeout", 0, "how long a creation may outlive its caller; doubled each time it is reached (default 9m)")

	f.BoolVar(&o.RemoveExited, "remove-exited", false, "remove an exited container or stopped sandbox whose name is asked for;\nits status is lost, and finished work can run again")
	f.BoolVar(&o.RemoveExited, "evict", false, "deprecated: use -remove-exited")
	f.BoolVar(&o.RefuseDuplicates, "refuse-duplicates", false, "refuse to create a container while an earlier attempt may be alive")
	f.BoolVar(&o.HoldEarlyStops, "hold-early-stops", false, "hold the stop of a container until it has a handler for its stop signal")
	f.DurationVar(&o.MinAgeAtStop, "min-age-at-stop", 0, "hold the stop of a container until it has run for this long, and for at most half its grace period")
	f.BoolVar(&o.AbortOnCancel, "abort-on-cancel", false, "end a creation when its caller cancels it; a deadline still does not")

	f.BoolVar(&o.DisableTimeCorrection, "disable-time-correction", false, "do not make creation times agree with attempts")
	f.BoolVar(&o.DisableStatusRefresh, "disable-status-refresh", false, "never list an exited container as created to make a stuck kubelet read its pod again")
	f.BoolVar(&o.DisableUnknownStop, "disable-unknown-stop", false, "do not stop a container in unknown state before it is recreated or removed")
	f.BoolVar(&o.DisableJoin, "disable-join", false, "end a creation with its caller, and join no retry to it")
	f.BoolVar(&o.DisableHiding, "disable-hiding", false, "list the result of a slow creation before a retry has collected it")
	f.BoolVar(&o.DisableConflictErrors, "disable-conflict-errors", false, "let the runtime answer when a name is held")
	f.BoolVar(&o.DisableStatsDedupe, "disable-stats-dedupe", false, "keep dead duplicates in stats")
	return f
}

// complete checks the flags' values, and derives the rest of c from them.
func (c *config) complete() error {
	errs := []error{socketPath("-listen", &c.listen), socketPath("-runtime", &c.runtime)}
	if _, _, err := net.SplitHostPort(c.metrics); c.metrics != "" && err != nil {
		errs = append(errs, fmt.Errorf("-metrics-listen: %w", err))
	}
	if min(c.drain, c.interceptor.LookupTimeout, c.interceptor.CreateTimeout, c.interceptor.MinAgeAtStop) < 0 {
		errs = append(errs, errors.New("-drain-timeout, -lookup-timeout, -create-timeout and -min-age-at-stop must not be negative"))
	}
	if strings.HasSuffix(c.runtime, "crio.sock") {
		c.interceptor.Style = reservationcri.CRIO
	}
	return errors.Join(errs...)
}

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
