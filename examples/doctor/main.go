// Doctor names the faults that a Kubernetes node has now, and the way out of
// each. It changes nothing.
//
//	doctor [-json] FILE...
//	doctor [-json] [-timeout 10s] -endpoint unix:///path/to/runtime.sock
//
// A FILE, or - for standard input, holds the output of crictl ps -a, pods, stats
// or statsp, as a table, JSON or YAML. The exit status is 0 if the node is
// healthy, 1 if there are findings, and 2 if the input could not be read or
// leaves the question open. See docs/doctor.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

const usage = `Usage:
  doctor [-json] FILE...
  doctor [-json] [-timeout 10s] -endpoint unix:///path/to/runtime.sock

Names the faults that a node has, and the way out. It changes nothing.

A FILE (- for standard input) holds the output of "crictl ps -a", "crictl pods",
"crictl stats" or "crictl statsp", as a table, JSON or YAML. JSON shows the most.

Exit status: 0 healthy, 1 findings, 2 input that cannot be read or judged.
`

// maxInput limits all the files together, and each reply of a runtime.
const maxInput = 256 << 20

var errTooLarge = fmt.Errorf("the input exceeds %d MiB", maxInput>>20)

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

type config struct {
	json     bool
	endpoint string
	timeout  time.Duration
	files    []string
}

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	c, err := parseArgs(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return 0
	} else if err != nil {
		fmt.Fprintf(stderr, "doctor: %s\n\n%s", printable(err.Error()), usage)
		return 2
	}

	var listings []*listing
	var errs []error
	if c.endpoint != "" {
		ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
		defer cancel()
		if listings, err = ask(ctx, c.endpoint); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", c.endpoint, err))
		}
	} else {
		listings, errs = readFiles(c.files, stdin)
	}

	r := diagnose(listings)
	for _, err := range errs {
		r.Errors = append(r.Errors, err.Error())
	}
	write := r.writeText
	if c.json {
		write = r.writeJSON
	}
	if err := write(stdout); err != nil {
		r.Errors = append(r.Errors, err.Error())
	}
	for _, text := range slices.Concat(r.Errors, r.Undecided) {
		fmt.Fprintln(stderr, "doctor:", printable(text))
	}
	return r.status()
}

func parseArgs(args []string) (c config, err error) {
	flags := flag.NewFlagSet("doctor", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.json, "json", false, "")
	flags.StringVar(&c.endpoint, "endpoint", "", "")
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
	case (c.endpoint == "") == (len(c.files) == 0):
		return c, errors.New("give either files or -endpoint")
	case c.timeout <= 0:
		return c, errors.New("-timeout must be positive")
	}
	return c, nil
}

// readFiles returns the listings of the files that it can read whole, and an
// error for each of the others.
func readFiles(paths []string, stdin io.Reader) (listings []*listing, errs []error) {
	left := int64(maxInput)
	for _, path := range paths {
		data, err := readFile(path, stdin, left)
		left -= int64(len(data))
		if path == "-" {
			path = "standard input"
		}
		var found []*listing
		if err == nil {
			found, err = parse(data)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", path, err))
		}
		if errors.Is(err, errTooLarge) {
			break
		}
		listings = append(listings, found...)
	}
	return listings, errs
}

func readFile(path string, r io.Reader, limit int64) (string, error) {
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return "", errors.Unwrap(err) // The caller names the path.
		}
		defer f.Close()
		r = f
	}
	var data strings.Builder
	if f, ok := r.(*os.File); ok {
		switch info, err := f.Stat(); {
		case err != nil:
			return "", err
		case info.IsDir():
			return "", errors.New("is a directory; name the files in it")
		case info.Size() > limit:
			return "", errTooLarge
		default:
			data.Grow(int(info.Size()))
		}
	}
	n, err := io.Copy(&data, io.LimitReader(r, limit+1))
	if n > limit {
		return "", errTooLarge
	}
	return data.String(), err
}
