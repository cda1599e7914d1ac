//go:build go1.25

package tests

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestOwnPromise(t *testing.T) {
	mine := lifecycletest.NewPromise("NamelessIsRefused", "A container needs a name.",
		func(ctx context.Context, s lifecycletest.Subject, sandboxID string) error {
			ctx, cancel := context.WithTimeout(ctx, s.Timeout)
			defer cancel()
			if _, err := s.Client.CreateContainer(ctx, s.Pod.CreateRequest(sandboxID, "", 0)); err == nil {
				return errors.New("a container with no name was created")
			}
			return nil
		})
	opts := lifecycletest.ContractOptions{Extra: append(lifecycletest.AllPromises(), mine), FailOnSkip: true}

	opts.Wrap = synctest.Test
	lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
		runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.Strict})
		server := lifecycletest.Start(t, runtime, lifecycletest.ServerOptions{})
		subject := lifecycletest.Subject{Client: server.Client, Images: server.Images, Hooks: runtime.Hooks()}
		subject.Pod.EditContainer = func(c *runtimeapi.ContainerConfig) {
			c.Image.Image = "docker.io/library/busybox:1.37"
			c.Command = []string{"sh", "-c", "trap 'exit 0' TERM; sleep 86400 & wait"}
		}
		return subject
	})
}

func TestLostReplyStartsOneContainer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.CRIO})
		server := lifecycletest.Start(t, runtime, lifecycletest.ServerOptions{})
		server.Inject(lifecycletest.Fault{Method: "CreateContainer", Times: 1, LoseReply: true})

		kubelet := lifecycletest.NewKubelet(server.Client, lifecycletest.KubeletOptions{})
		if _, err := kubelet.Settle(t.Context(), lifecycletest.Pod{Name: "web"}, 3); err != nil {
			t.Fatal(err)
		}
		if live := runtime.Live(); len(live) != 1 {
			t.Errorf("these containers run: %v", live)
		}
	})
}
