package earlystop

import (
	"context"
	"encoding/json"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/cri"
	"github.com/crikit/crikit/internal/proc"
)

// stopSignal returns the signal that the runtime will send, if that is certain.
func (f *Fix) stopSignal(ctx context.Context, call *cri.Call, resp *runtimeapi.ContainerStatusResponse) (proc.Signal, bool) {
	name, ok := f.stopSignalName(ctx, call, resp)
	sig, err := proc.ParseSignal(name)
	return sig, ok && err == nil
}

func (f *Fix) stopSignalName(ctx context.Context, call *cri.Call, resp *runtimeapi.ContainerStatusResponse) (string, bool) {
	// containerd gives the signal in the status from version 2.3.
	if sig := resp.GetStatus().GetStopSignal(); sig != 0 {
		return sig.String(), true
	}
	var info struct {
		RuntimeSpec struct{ Annotations map[string]string }
		Config      *struct {
			StopSignal int `json:"stop_signal"`
		}
	}
	if err := json.Unmarshal([]byte(resp.GetInfo()["info"]), &info); err != nil {
		return "", false
	}
	annotations := info.RuntimeSpec.Annotations
	switch {
	case info.Config == nil && annotations["io.container.manager"] == "cri-o":
		// CRI-O may send SIGTERM for a name that only the CRI's enumeration has.
		name := annotations["org.opencontainers.image.stopSignal"]
		onlyCRI := strings.HasPrefix(name, "SIGNAL_") || strings.Contains(name, "PLUS") || strings.Contains(name, "MINUS")
		return name, !onlyCRI
	case info.Config != nil && info.Config.StopSignal == 0:
		// An older containerd sends the image's. Whether it heeds one that the pod
		// asks for does not show.
		return f.imageStopSignal(ctx, call, resp.GetStatus())
	}
	return "", false
}

func (f *Fix) imageStopSignal(ctx context.Context, call *cri.Call, container *runtimeapi.ContainerStatus) (string, bool) {
	if container.GetImageRef() == "" {
		return "", false
	}
	req := &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: container.GetImageRef()}, Verbose: true}
	resp, _ := cri.Lookup(ctx, call, cri.ContainerStatus(container), "read an image's status", func(ctx context.Context) (*runtimeapi.ImageStatusResponse, error) {
		resp, err := f.runtime.ImageStatus(ctx, req)
		if status.Code(err) == codes.Unimplemented {
			return nil, nil // The host gave no image service, which is no failure.
		}
		return resp, cri.IgnoreNotFound(err)
	})
	var info struct {
		ImageSpec *struct{ Config struct{ StopSignal string } }
	}
	err := json.Unmarshal([]byte(resp.GetInfo()["info"]), &info)
	if err != nil || info.ImageSpec == nil {
		return "", false
	}
	return info.ImageSpec.Config.StopSignal, true
}
