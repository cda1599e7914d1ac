package terminate_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/crikit/crikit/lifecycle/terminate"
)

// vmProcess is a Process of a runtime's own. A real one would call its agent.
// This one ignores every signal but SIGKILL.
type vmProcess struct {
	exit   sync.Once
	exited chan struct{}
}

func (p *vmProcess) Signal(_ context.Context, sig terminate.Signal) error {
	if sig == terminate.SIGKILL {
		p.exit.Do(func() { close(p.exited) })
	}
	return nil
}

func (p *vmProcess) Wait(ctx context.Context) error {
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func ExampleProcess() {
	terminator := terminate.New(terminate.Options{})
	defer terminator.Close()

	process := &vmProcess{exited: make(chan struct{})}
	fmt.Println(terminator.Stop(context.Background(), "c0", process, terminate.SIGTERM, 10*time.Millisecond))
	// Output: killed <nil>
}

func ExampleParseSignal() {
	for _, text := range []string{"", "quit", "37", "SIGTREM"} {
		fmt.Println(terminate.ParseSignal(text))
	}
	// Output:
	// SIGTERM <nil>
	// SIGQUIT <nil>
	// SIGRTMIN+3 <nil>
	// 0 invalid argument: unknown signal "SIGTREM"
}
