//go:build go1.25

// Package tests runs the examples of docs/adopt-tests.md.
package tests

import (
	"testing"
	"testing/synctest"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func TestContract(t *testing.T) {
	opts := lifecycletest.ContractOptions{
		Extra:      lifecycletest.AllPromises(),
		FailOnSkip: true,
		Wrap:       synctest.Test,
	}
	lifecycletest.Contract(t, opts, func(t *testing.T) lifecycletest.Subject {
		// Put your own RuntimeServiceServer and its hooks here.
		runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.Strict})
		server := lifecycletest.Start(t, runtime, lifecycletest.ServerOptions{})
		return lifecycletest.Subject{Client: server.Client, Images: server.Images, Hooks: runtime.Hooks()}
	})
}
