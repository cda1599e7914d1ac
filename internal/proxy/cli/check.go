package cli

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// checkTime is how long the runtime has to answer -check.
const checkTime = 10 * time.Second

// check returns the runtime's name and version, or why a proxy with these flags
// would not work. It makes nothing, so it can run beside the proxy that serves.
func check(ctx context.Context, c config) (runtime string, err error) {
	if filepath.Clean(c.listen) == filepath.Clean(c.runtime) || sameFile(c.listen, c.runtime) {
		return "", fmt.Errorf("-listen and -runtime are both %s", c.listen)
	}
	switch info, err := os.Lstat(c.listen); {
	case os.IsNotExist(err):
	case err != nil:
		return "", fmt.Errorf("-listen: %w", err)
	case info.Mode().Type() != fs.ModeSocket:
		return "", fmt.Errorf("-listen: %s exists and is not a socket", c.listen)
	}

	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.dial(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	version, err := runtimeapi.NewRuntimeServiceClient(conn).Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return "", fmt.Errorf("-runtime: no CRI runtime answers on %s: %w", c.runtime, err)
	}
	return version.RuntimeName + " " + version.RuntimeVersion, nil
}
