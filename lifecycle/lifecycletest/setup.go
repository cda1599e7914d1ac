package lifecycletest

import (
	"context"
	"errors"
	"fmt"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// completePod adds what the kubelet always sends and a runtime may insist on: a
// log file in logDir for each container, and a hostname. The pod's own edits win.
func completePod(p Pod, logDir string) Pod {
	editSandbox, editContainer := p.EditSandbox, p.EditContainer
	p.EditSandbox = func(c *runtimeapi.PodSandboxConfig) {
		c.LogDirectory = logDir
		if editSandbox != nil {
			editSandbox(c)
		}
		// The CRI allows an empty hostname only on the host's network.
		if c.Hostname == "" && c.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork() != runtimeapi.NamespaceMode_NODE {
			c.Hostname = c.GetMetadata().GetName()
		}
	}
	p.EditContainer = func(c *runtimeapi.ContainerConfig) {
		c.LogPath = fmt.Sprintf("%s_%d.log", c.Metadata.Name, c.Metadata.Attempt)
		if editContainer != nil {
			editContainer(c)
		}
	}
	return p
}

// errExitsByItself is the one fault of a set-up that shows after a container has run.
var errExitsByItself = errors.New("the container exited without being stopped")

// checkSetup runs the test pod with nothing unusual asked of the runtime. If that
// fails, the error says which step failed and what the test must set up for it.
func checkSetup(ctx context.Context, s Subject) (err error) {
	s.Hooks = Hooks{}
	tr, err := newTrial(ctx, s)
	if err != nil {
		return failure(err)
	}
	defer func() {
		// If the pod ran, the promises will report a failure to remove it.
		if cleanUpErr := tr.cleanUp(); err != nil {
			err = failure(errors.Join(err, cleanUpErr))
		}
	}()
	advice := tr.runTestPod()
	if tr.err == nil {
		return nil
	}
	return fmt.Errorf("the runtime cannot run the test pod, so no promise can be checked\n%w\n%s", tr.err, advice)
}

// runTestPod returns the advice for the step that failed.
func (tr *trial) runTestPod() (advice string) {
	tr.pullImage()
	req := tr.Pod.RunRequest(0)
	tr.sandboxID = tr.runSandbox(req)
	if tr.err != nil {
		network := req.Config.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork()
		return fmt.Sprintf("Subject.Client must reach a runtime that implements RunPodSandbox and answers within Subject.Timeout (%v). "+
			"The sandbox asks for the network namespace %s and the cgroup parent %q. Set what your runtime needs in Subject.Pod.EditSandbox.",
			tr.Timeout, network, req.Config.GetLinux().GetCgroupParent())
	}
	id := tr.create(0)
	if tr.err != nil {
		return tr.imageAdvice(tr.createRequest(0).Config.Image)
	}
	err := tr.tryStart(id)
	tr.require(err == nil, "start %s: %w", id, err)
	tr.pause(moment)
	tr.require(tr.status(id).GetState() != exited, "%w", errExitsByItself)
	tr.waitFor(id, running)
	return fmt.Sprintf("The container must start, be reported as running by ContainerStatus within Subject.Timeout (%v), and run until it is stopped. "+
		"Set an image and a command that do so in Subject.Pod.EditContainer.", tr.Timeout)
}

func (tr *trial) imageAdvice(image *runtimeapi.ImageSpec) string {
	advice := fmt.Sprintf("The container asks for the image %q. Set the image, and whatever else your runtime needs, in Subject.Pod.EditContainer.", image.GetImage())
	switch {
	case tr.Images == nil:
		return advice + " Set Subject.Images to have it pulled."
	case tr.pullErr != nil:
		return advice + " The image could not be pulled: " + tr.pullErr.Error()
	}
	return advice
}
