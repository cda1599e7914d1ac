package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/lifecycle/lifecycletest"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inEmptyFolder lets a test name its sockets by short relative paths.
func inEmptyFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("NOTIFY_SOCKET", "")
}

// start runs the program until it says that it is forwarding. stop ends it, and
// returns its whole log.
func start(t *testing.T, args ...string) (stop func() string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, args, io.Discard, writer)
		writer.Close()
	}()
	lines, head := bufio.NewReader(reader), ""
	for !strings.Contains(head, "forwarding") {
		line, err := lines.ReadString('\n')
		if head += line; err != nil {
			t.Fatalf("the proxy ended:\n%s", head)
		}
	}
	rest := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(lines)
		rest <- text
	}()
	return func() string {
		cancel()
		log := head + string(<-rest)
		if got := <-status; got != 0 {
			t.Errorf("exit status %d:\n%s", got, log)
		}
		return log
	}
}

func TestFlagsReachTheProxy(t *testing.T) {
	for _, tc := range []struct {
		flags    []string
		created  bool
		log, not string
	}{
		{nil, false, `"k8s_app_web_default_web-uid_0"`, "lost"},
		{[]string{"-evict"}, true, "lost the status", "report only"},
		{[]string{"-evict", "-report-only"}, false, "report only", "lost"},
	} {
		t.Run(strings.Join(tc.flags, ""), func(t *testing.T) {
			inEmptyFolder(t)
			fake, pod := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{}), lifecycletest.Pod{Name: "web"}
			lifecycletest.Start(t, fake, lifecycletest.ServerOptions{Socket: "crio.sock"})
			stop := start(t, append(tc.flags, "-listen", "new/proxy.sock", "-runtime", "unix://crio.sock")...)
			conn, err := grpc.NewClient("unix:new/proxy.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
			ok(t, err)
			defer conn.Close()
			client := runtimeapi.NewRuntimeServiceClient(conn)

			_, err = lifecycletest.NewKubelet(client, lifecycletest.KubeletOptions{}).Sync(t.Context(), pod)
			ok(t, err)
			ok(t, fake.Exit("c1", 0))
			if _, err := client.CreateContainer(t.Context(), pod.CreateRequest("s1", "app", 0)); (err == nil) != tc.created {
				t.Errorf("a creation over an exited holder: %v", err)
			}
			if log := stop(); !strings.Contains(log, tc.log) || strings.Contains(log, tc.not) || !strings.Contains(log, "ends in crio.sock") {
				t.Errorf("want %q and the warning about crio.sock, without %q:\n%s", tc.log, tc.not, log)
			}
			if _, err := os.Lstat("new/proxy.sock"); err == nil {
				t.Error("the socket was left behind")
			}
		})
	}
}

func TestSocketIsPrivateWhateverTheUmask(t *testing.T) {
	inEmptyFolder(t)
	defer syscall.Umask(syscall.Umask(0))
	l, err := listen("new/proxy.sock")
	ok(t, err)
	defer l.Close()
	for _, name := range []string{"new", "new/proxy.sock", "new/proxy.sock.lock"} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", name, info.Mode(), err)
		}
	}
}

func TestStaleSocketIsReplacedAndSystemdIsTold(t *testing.T) {
	inEmptyFolder(t)
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: "proxy.sock"})
	ok(t, err)
	stale.SetUnlinkOnClose(false)
	stale.Close()
	systemd, err := net.ListenPacket("unixgram", "notify")
	ok(t, err)
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", "notify")

	defer start(t, "-listen", "proxy.sock", "-runtime", "absent.sock")()
	text := make([]byte, 100)
	if n, _, err := systemd.ReadFrom(text); err != nil || string(text[:n]) != "READY=1" {
		t.Errorf("systemd got %q, %v", text[:n], err)
	}
}

func TestRefusals(t *testing.T) {
	inEmptyFolder(t)
	busy, err := net.Listen("unix", "busy.sock")
	ok(t, err)
	defer busy.Close()
	datagrams, err := net.ListenPacket("unixgram", "datagram.sock")
	ok(t, err)
	defer datagrams.Close()
	ok(t, os.WriteFile("file", []byte("precious"), 0o600))
	ok(t, os.Symlink(".", "here"))
	lock, err := os.Create("locked.sock.lock")
	ok(t, err)
	defer lock.Close()
	ok(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	// A proxy that fails to refuse then ends at once, with 0.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, tc := range []struct {
		args   string
		status int
		says   string
	}{
		{"-h", 0, "-evict"},
		{"-print-unit", 0, "ExecStart="},
		{"-bogus", 2, "not defined"},
		{"stray", 2, `unexpected argument "stray"`},
		{"-listen a", 2, "-runtime is required"},
		{"-listen @a -runtime b", 2, "abstract"},
		{"-listen tcp://a -runtime b", 2, "only a path"},
		{"-runtime b -listen " + strings.Repeat("a", 108), 2, "at most 107 bytes"},
		{"-listen busy.sock -runtime b", 1, "the socket is in use"},
		{"-listen datagram.sock -runtime b", 1, "cannot tell"},
		{"-listen locked.sock -runtime b", 1, "another proxy"},
		{"-listen file -runtime b", 1, "not a socket"},
		{"-listen file/a -runtime b", 1, "not a directory"},
		{"-listen a -runtime " + filepath.Join("here", "a"), 1, "are both a"},
	} {
		var out strings.Builder
		if got := run(ended, strings.Fields(tc.args), &out, &out); got != tc.status || !strings.Contains(out.String(), tc.says) {
			t.Errorf("proxy %s: status %d, want %d and %q:\n%s", tc.args, got, tc.status, tc.says, &out)
		}
	}
	if text, _ := os.ReadFile("file"); string(text) != "precious" {
		t.Error("the file was replaced")
	}
	conn, err := net.Dial("unix", "busy.sock")
	ok(t, err)
	conn.Close()
}
