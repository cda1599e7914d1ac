// Package kubelet holds tests that run the kubelet's own code, imported from
// k8s.io/kubernetes, against crikit's wrappers, interceptor and fakes. The folder whole
// has a whole kubelet with the wrappers of docs/adopt-kubelet.md.
//
// The judge, which begins in judge_test.go, plays timed histories with and without
// the interceptor, and fails if a pod is worse off with it.
//
// The runtime manager, the PLEGs, the status cache, the garbage collector, the
// image manager, the resource collector and cri-client are real. The pod workers
// are not exported, so the tests call the runtime manager in their place.
//
// The tests need no root and write only to temporary directories. The OS, the
// container manager and the log manager are the kubelet's own fakes, and systemd
// is cgroupsdtest's. The runtime manager only checks which cgroup version and
// swap files the machine has. It is never made to pull an image, since it would
// then read the machine's registry credentials.
package kubelet
