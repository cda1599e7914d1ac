package cli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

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

// running is the program at work.
type running struct {
	head string // its log, up to the line that says that it is forwarding
	// stop ends it, and returns its whole log.
	stop func() string
}

func start(t *testing.T, args ...string) running {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, writer, args...)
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
	stop := sync.OnceValue(func() string {
		cancel()
		log := head + string(<-rest)
		if got := <-status; got != 0 {
			t.Errorf("exit status %d:\n%s", got, log)
		}
		return log
	})
	t.Cleanup(func() { stop() })
	return running{head, stop}
}

// run runs the program with all its output going to out.
func run(ctx context.Context, out io.Writer, args ...string) int {
	log, flush := newLogger(out)
	defer flush(time.Minute)
	return program{"the unit", out, out, log}.run(ctx, args)
}

var web = lifecycletest.Pod{Name: "web"}

// startBeforeFake starts the proxy in front of a fake runtime, on which web has
// the sandbox s1 and the exited container c1.
func startBeforeFake(t *testing.T, flags ...string) (running, *lifecycletest.Runtime, runtimeapi.RuntimeServiceClient) {
	inEmptyFolder(t)
	fake := lifecycletest.NewRuntime(lifecycletest.RuntimeOptions{})
	direct := lifecycletest.Start(t, fake, lifecycletest.ServerOptions{Socket: "runtime.sock"}).Client
	_, err := lifecycletest.NewKubelet(direct, lifecycletest.KubeletOptions{}).Sync(t.Context(), web)
	ok(t, err)
	ok(t, fake.Exit("c1", 42))
	proxy := start(t, append(flags, "-listen", "new/proxy.sock", "-runtime", "unix://runtime.sock")...)
	conn, err := grpc.NewClient("unix:new/proxy.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	ok(t, err)
	t.Cleanup(func() { conn.Close() })
	return proxy, fake, runtimeapi.NewRuntimeServiceClient(conn)
}

func TestFlagsReachTheInterceptor(t *testing.T) {
	for _, tc := range []struct {
		flags    string
		created  bool
		log, not string
	}{
		{"", false, "kind=name_conflict", "exited_removed"},
		{"-remove-exited", true, "exit code 42", "deprecated"},
		{"-evict", true, "-evict is deprecated", "name_conflict"},
		{"-evict -report-only", false, "-report-only=true", "level=ERROR"},
	} {
		t.Run(tc.flags, func(t *testing.T) {
			proxy, _, client := startBeforeFake(t, strings.Fields(tc.flags)...)
			if _, err := client.CreateContainer(t.Context(), web.CreateRequest("s1", "app", 0)); (err == nil) != tc.created {
				t.Errorf("a creation over an exited holder: %v", err)
			}
			if log := proxy.stop(); !strings.Contains(log, tc.log) || strings.Contains(log, tc.not) {
				t.Errorf("want %q without %q:\n%s", tc.log, tc.not, log)
			}
			if _, err := os.Lstat("new/proxy.sock"); err == nil {
				t.Error("the socket was left behind")
			}
		})
	}
}

func TestWarnsWhenTheKubeletWouldMistakeTheRuntime(t *testing.T) {
	for _, tc := range []struct {
		listen, runtime string
		warns           bool
	}{
		{"cri.sock", "containerd.sock", false},
		{"proxy/run/crio/crio.sock", "run/crio/crio.sock", false},
		{"proxy/crio.sock", "run/crio/crio.sock", true},
		{"proxy/run/crio/crio.sock", "containerd.sock", true},
	} {
		inEmptyFolder(t)
		if log := start(t, "-listen", tc.listen, "-runtime", tc.runtime).stop(); strings.Contains(log, "source of stats") != tc.warns {
			t.Errorf("%+v:\n%s", tc, log)
		}
	}
}

func TestMetricsCountWhatTheLogPrintsOnce(t *testing.T) {
	proxy, fake, client := startBeforeFake(t, "-metrics-listen", "127.0.0.1:0")
	for range 3 {
		_, _ = client.CreateContainer(t.Context(), web.CreateRequest("s1", "app", 0))
	}
	fake.Inject(lifecycletest.Fault{Method: "ListContainers", Err: errors.New("two\nlines")})
	_, _ = client.CreateContainer(t.Context(), lifecycletest.Pod{Name: "other"}.CreateRequest("s2", "app", 1))

	proxy.wantSamples(t, `crikit_proxy_interventions_total{kind="name_conflict",report_only="false"} 3`, "crikit_proxy_failed_lookups_total 1")
	if log := proxy.stop(); strings.Count(log, "kind=name_conflict") != 1 || !strings.Contains(log, `two\nlines`) {
		t.Errorf("want one conflict, and the failed lookup on one line:\n%s", log)
	}
}

func TestBusyMetricsPortDoesNotStopTheProxy(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	defer busy.Close()
	proxy, _, client := startBeforeFake(t, "-metrics-listen", busy.Addr().String())
	if _, err := client.Version(t.Context(), &runtimeapi.VersionRequest{}); err != nil || !strings.Contains(proxy.head, "cannot serve metrics") {
		t.Errorf("%v\n%s", err, proxy.head)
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

	start(t, "-listen", "proxy.sock", "-runtime", "absent.sock")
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
		{"-print-unit", 0, "the unit"},
		{"-version", 0, "crikit-proxy "},
		{"-listen a -runtime b -lookup-timeout -1s", 2, "must not be negative"},
		{"-listen a -runtime b -metrics-listen 9100", 2, "missing port"},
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
		if got := run(ended, &out, strings.Fields(tc.args)...); got != tc.status || !strings.Contains(out.String(), tc.says) {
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
