//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	labels "k8s.io/kubelet/pkg/types"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"
	"k8s.io/kubernetes/pkg/kubelet"
	"k8s.io/kubernetes/pkg/kubelet/config"
	kubetypes "k8s.io/kubernetes/pkg/kubelet/types"
)

// The tests control the kubelet through these files.
const (
	// podsFile has a JSON array of the node's pods. It stands for the API server,
	// which takes minutes to start under emulation.
	podsFile = "/run/whole/pods.json"
	// holdDir has a file such as RunPodSandbox-web for each call that is to wait.
	holdDir = "/run/whole/hold"

	pollInterval = 500 * time.Millisecond
)

// obeyTests connects the kubelet to the tests' files.
func obeyTests(ctx context.Context, server *options.KubeletServer, deps *kubelet.Dependencies) {
	deps.RemoteRuntimeService = slowRuntime{deps.RemoteRuntimeService}

	deps.PodConfig = config.NewPodConfig(config.PodConfigNotificationIncremental, deps.Recorder, deps.PodStartupLatencyTracker)
	static := deps.PodConfig.Channel(ctx, kubetypes.FileSource)
	config.NewSourceFile(server.StaticPodPath, types.NodeName("guest"), server.FileCheckFrequency.Duration, static)

	api := deps.PodConfig.Channel(ctx, kubetypes.ApiserverSource)
	var last []byte
	go wait.UntilWithContext(ctx, func(context.Context) {
		text, err := os.ReadFile(podsFile)
		if err != nil || bytes.Equal(text, last) {
			return
		}
		last = text
		var pods []*v1.Pod
		if err := json.Unmarshal(text, &pods); err != nil {
			klog.Fatal(podsFile, ": ", err)
		}
		for _, pod := range pods {
			corev1.SetObjectDefaults_Pod(pod)
		}
		api <- kubetypes.PodUpdate{Pods: pods, Op: kubetypes.SET, Source: kubetypes.ApiserverSource}
	}, pollInterval)
}

// slowRuntime is a runtime whose creations take as long as a test wants. It lies
// below the snippets' wrappers, and logs the starts that get past them.
type slowRuntime struct{ internalapi.RuntimeService }

func (r slowRuntime) RunPodSandbox(ctx context.Context, sandbox *runtimeapi.PodSandboxConfig, handler string) (string, error) {
	if err := hold(ctx, "RunPodSandbox", sandbox); err != nil {
		return "", err
	}
	return r.RuntimeService.RunPodSandbox(ctx, sandbox, handler)
}

func (r slowRuntime) CreateContainer(ctx context.Context, sandboxID string, c *runtimeapi.ContainerConfig, sandbox *runtimeapi.PodSandboxConfig) (string, error) {
	if err := hold(ctx, "CreateContainer", sandbox); err != nil {
		return "", err
	}
	return r.RuntimeService.CreateContainer(ctx, sandboxID, c, sandbox)
}

func (r slowRuntime) StartContainer(ctx context.Context, id string) error {
	resp, err := r.ContainerStatus(ctx, id, false)
	if err != nil {
		return err
	}
	klog.InfoS("Sending StartContainer", "pod", resp.GetStatus().GetLabels()[labels.KubernetesPodNameLabel])
	return r.RuntimeService.StartContainer(ctx, id)
}

// hold waits while the call has a file in holdDir.
func hold(ctx context.Context, method string, sandbox *runtimeapi.PodSandboxConfig) error {
	pod := sandbox.GetMetadata().GetName()
	klog.InfoS("Reached "+method, "pod", pod)
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		_, err := os.Stat(filepath.Join(holdDir, method+"-"+pod))
		return err != nil, nil
	})
}
