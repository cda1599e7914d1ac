package lifecycletest

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (tr *trial) imageStatus(what, name string) *runtimeapi.Image {
	return must(tr, "ImageStatus of "+what, tr.Images.ImageStatus, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}}).GetImage()
}

func missingImageIsNoError(tr *trial) {
	if tr.Images == nil {
		tr.skip("Subject.Images")
		return
	}
	// A runtime that loads images lazily may have every image. An empty one, though,
	// is an error to the kubelet.
	if found := tr.imageStatus("an absent image", missingImage); found != nil {
		tr.require(found.Id != "" && found.Size != 0, "the status of an absent image has the Image {%v}, want none", found)
		return
	}
	_, err := try(tr, tr.Images.RemoveImage, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: missingImage}})
	tr.require(err == nil || status.Code(err) == codes.Unimplemented, "RemoveImage of an absent image: %w", err)
}

// imageIsKnownByID follows the kubelet, which puts the ID from ImageStatus or
// PullImage in its CreateContainer request, and collects the garbage among the IDs
// of ListImages.
func imageIsKnownByID(tr *trial) {
	if tr.Images == nil {
		tr.skip("Subject.Images")
		return
	}
	req := tr.createRequest(0)
	name := req.Config.Image.GetImage()
	id := tr.imageStatus(name, name).GetId()
	tr.require(id != "", "the status of the image %q has no ID", name)
	got := tr.imageStatus(id, id).GetId()
	tr.require(got == id, "the status of the image %q has the ID %q", id, got)

	// A test's runtime need not reach a registry, so the pull may fail.
	pulled, err := try(tr, tr.Images.PullImage, &runtimeapi.PullImageRequest{Image: req.Config.Image, SandboxConfig: req.SandboxConfig})
	if err == nil {
		ref := pulled.GetImageRef()
		tr.require(ref != "", "PullImage of %q returned no ImageRef", name)
		tr.require(tr.imageStatus(ref, ref) != nil, "PullImage returned %q, which ImageStatus does not find", ref)
	}

	req.Config.Image = &runtimeapi.ImageSpec{Image: id, UserSpecifiedImage: name}
	tr.start(tr.createFrom(req))

	resp, err := try(tr, tr.Images.ListImages, &runtimeapi.ListImagesRequest{})
	tr.skipIfUnimplemented("ListImages", err)
	tr.require(slices.Contains(idsOf(resp.GetImages()), id), "ListImages lacks %s", id)
}
