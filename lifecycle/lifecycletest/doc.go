// Package lifecycletest has test kits for CRI runtimes and their clients: a fake
// kubelet, a contract suite and a fake runtime. They need no root, image or
// socket, and work under testing/synctest, where an hour of grace takes no time.
//
// # If you have a runtime
//
// [Contract] checks a RuntimeServiceServer against the [Promises], such as that
// a running container keeps its name and that grace is kept. [AllPromises]
// adds the rest of what a node relies on, and [NewPromise] a rule of your own. A
// failure names the promise. Some need [Hooks] to do what the CRI cannot, such as
// step the clock, and are skipped without them unless
// [ContractOptions.FailOnSkip] is set. A [Server] injects faults into any runtime,
// logs its calls, restarts it, and turns its panics into failures.
//
// A [Kubelet] makes the calls that the real one would, a round at a time:
//
//	kubelet := lifecycletest.StartKubelet(t, myRuntime, lifecycletest.KubeletOptions{})
//	status, err := kubelet.Sync(ctx, lifecycletest.Pod{Name: "web"})
//
// # If you have a client or an interceptor
//
// A [Runtime] imitates containerd or CRI-O (see [Flavor]). [Runtime.Inject] makes
// its calls slow, fail or lose their reply. Other methods step its clock, end a
// process, make a state unknown, or restart it. [Runtime.Live] and
// [Runtime.Calls] tell what really happened.
//
//	runtime := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{Flavor: lifecycletest.CRIO})
//	client := lifecycletest.Start(t, runtime, lifecycletest.ServerOptions{Unary: interceptors}).Client
//
// Outside a test, use [Serve], [NewKubelet] and [Promise.Check].
package lifecycletest
