//go:build linux

package main

import (
	"testing"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestContract(t *testing.T) {
	opts := lifecycletest.ContractOptions{Extra: lifecycletest.AllPromises(), FailOnSkip: true}
	lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
		t.Parallel() // Each promise gets a runtime of its own.
		// Put your own server and its hooks here.
		runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.Strict})
		server := lifecycletest.Start(t, runtime, lifecycletest.ServerOptions{})
		return lifecycletest.Subject{Client: server.Client, Images: server.Images, Hooks: runtime.Hooks()}
	})
}
