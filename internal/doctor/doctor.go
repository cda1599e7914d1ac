// Package doctor names the faults that a node has, with the cause of each and
// the way out. It changes nothing.
//
// Its readers, each in a package below this one, turn text or a runtime's
// answers into evidence. This package joins that evidence and judges it.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/crikit/crikit/internal/doctor/evidence"
	"github.com/crikit/crikit/internal/doctor/live"
	"github.com/crikit/crikit/internal/doctor/logs"
	"github.com/crikit/crikit/internal/liveness"
)

// maxInput limits all the files together.
const maxInput = 256 << 20

var errTooLarge = fmt.Errorf("the input exceeds %d MiB", maxInput>>20)

// input is what has been read.
type input struct {
	set  evidence.Set
	logs *logs.Reader
	left int64 // of maxInput

	failure   string // crictl's last error
	psFailed  bool
	errors    []string
	undecided []string
}

// Files diagnoses the node that some files are about. The path "-" is stdin.
func Files(paths []string, stdin io.Reader) *Report {
	in := &input{left: maxInput}
	in.logs = logs.NewReader(&in.set)
	for _, path := range paths {
		err := in.readPath(path, stdin)
		if path == "-" {
			path = "standard input"
		}
		if err != nil {
			in.errors = append(in.errors, path+": "+err.Error())
		}
		if errors.Is(err, errTooLarge) || errors.Is(err, evidence.ErrTooMany) {
			break
		}
	}
	in.logs.Close()
	return diagnose(in)
}

func (in *input) readPath(path string, r io.Reader) error {
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return errors.Unwrap(err) // The caller names the path.
		}
		defer f.Close()
		r = f
	}
	if f, ok := r.(*os.File); ok {
		switch info, err := f.Stat(); {
		case err != nil:
			return err
		case info.IsDir():
			return errors.New("is a directory; name the files in it")
		case info.Size() > in.left:
			return errTooLarge
		}
	}
	limited := &io.LimitedReader{R: r, N: in.left + 1}
	err := in.read(limited)
	if in.left = limited.N - 1; in.left < 0 {
		return errTooLarge
	}
	return err
}

// Endpoint diagnoses the node of a runtime's socket. If cgroups is not nil, it
// must be that node's, and each container's state is compared with it.
func Endpoint(ctx context.Context, endpoint string, cgroups *liveness.Cgroups) *Report {
	in := &input{}
	if err := in.ask(ctx, endpoint, cgroups); err != nil {
		in.errors = append(in.errors, endpoint+": "+err.Error())
	}
	return diagnose(in)
}

// ask keeps what it got before a call failed. Stats come last, since they are
// the likeliest to hang on a sick node.
func (in *input) ask(ctx context.Context, endpoint string, cgroups *liveness.Cgroups) error {
	rt, err := live.Dial(endpoint, &in.set)
	if err != nil {
		return err
	}
	defer rt.Close()
	err = rt.Sandboxes(ctx)
	if rt.Behind != "" {
		in.undecided = append(in.undecided, "this socket is crikit-proxy's, whose corrected answers hide the faults that it fixes; "+
			"for the runtime's own, run: doctor -endpoint "+quote("unix://"+rt.Behind))
	}
	if err != nil {
		return err
	}
	containers, err := rt.Containers(ctx)
	if err != nil {
		return err
	}
	if cgroups != nil {
		if err := rt.CheckKernel(ctx, *cgroups, containers); err != nil {
			in.undecided = append(in.undecided, err.Error())
		}
	}
	return rt.Stats(ctx)
}
