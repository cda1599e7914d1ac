// Doctor names the faults that a Kubernetes node has, with the cause of each and
// the way out. It changes nothing.
//
//	doctor [-json] FILE...
//	doctor [-json] [-timeout 10s] [-kernel] -endpoint unix:///path/to/runtime.sock
//
// A FILE, or - for standard input, holds logs, events, metrics or the output of
// crictl. The exit status is 0 if the node is healthy, 1 if there are findings,
// and 2 if the input could not be read or leaves the question open. See
// docs/doctor.md.
package main

import (
	"os"

	"github.com/crikit/crikit/internal/doctor/cli"
)

func main() { os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
