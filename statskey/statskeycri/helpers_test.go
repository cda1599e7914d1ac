package statskeycri_test

import (
	"context"
	"log"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

// exampleNode serves the examples, which have no testing.T for package fakenode.
type exampleNode struct{ Runtime *lifecycletest.Runtime }

func newNode() exampleNode {
	return exampleNode{lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})}
}

// replaced leaves web stopped under u1 (s1, c1) and running under u2 (s2, c2).
func (n exampleNode) replaced() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	server, err := lifecycletest.Serve(n.Runtime, lifecycletest.ServerOptions{})
	check(err)
	defer server.Close()
	ctx, kubelet := context.Background(), lifecycletest.NewKubelet(server.Client, lifecycletest.KubeletOptions{})
	_, err = kubelet.Sync(ctx, pod("web", "u1"))
	check(err)
	check(kubelet.Kill(ctx, pod("web", "u1")))
	_, err = kubelet.Sync(ctx, pod("web", "u2"))
	check(err)
}
