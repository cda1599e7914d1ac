//go:build linux

package guest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Image has busybox and every program of internal/e2e/programs in /bin.
const Image = "localhost/test:1"

const pauseImage = "localhost/pause:1"

// importImage packs the test image in the format of "docker save" and gives it
// to containerd, under both names.
func importImage(t testing.TB) {
	t.Helper()
	dir := t.TempDir()
	Run(t, "sh", "-ec", `cd "$0"
		mkdir -p root/bin root/tmp
		cp /bin/busybox /usr/local/programs/* root/bin/
		chroot root /bin/busybox --install -s /bin
		tar -C root -cf layer.tar .`, dir)
	layer, err := os.ReadFile(filepath.Join(dir, "layer.tar"))
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "config.json"), fmt.Sprintf(`{"architecture":"amd64","os":"linux",
		"config":{"Env":["PATH=/bin"],"Cmd":["/bin/pause"]},
		"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, sha256.Sum256(layer)))
	writeFile(t, filepath.Join(dir, "manifest.json"),
		fmt.Sprintf(`[{"Config":"config.json","RepoTags":[%q,%q],"Layers":["layer.tar"]}]`, Image, pauseImage))
	archive := filepath.Join(dir, "image.tar")
	Run(t, "tar", "-C", dir, "-cf", archive, "manifest.json", "config.json", "layer.tar")
	Run(t, "ctr", "-n", "k8s.io", "images", "import", archive)
}
