// Package proxy is the body of examples/proxy: the library's interceptors
// between a CRI client and a runtime.
package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit/internal/criserver"
	"github.com/crikit/crikit/lifecycle/lifecyclecri"
	"github.com/crikit/crikit/reservation/reservationcri"
	"github.com/crikit/crikit/statskey/statskeycri"
)

const (
	// maxMessage is the kubelet's limit on a CRI message.
	maxMessage = 16 << 20
	// A fixed window spares each call the pings that would estimate one.
	window = 1 << 20
	// Workers keep their grown stacks from call to call. Calls beyond their
	// number get a goroutine each.
	workers = 8
)

// Options configures a [Proxy].
type Options struct {
	// Dial connects to the runtime. It is required.
	Dial func(context.Context) (net.Conn, error)
	// Evict removes an exited holder when a creation asks for its name.
	Evict bool
	// ReportOnly logs what would be done and changes nothing.
	ReportOnly bool
	// Style is how names are spelled in errors and in the log.
	Style reservationcri.Style
	// Log, if set, gets a line for each intervention, perhaps concurrently.
	Log func(line string)
}

// Proxy forwards every gRPC call to the runtime.
type Proxy struct {
	conn      *grpc.ClientConn
	server    *grpc.Server
	methods   map[string]method
	unary     []grpc.UnaryServerInterceptor // outermost first
	lifecycle *lifecyclecri.Interceptor
	names     *reservationcri.Interceptor
	log       *onceLog

	draining context.Context // ends when Shutdown begins
	drain    context.CancelFunc
}

// New returns a proxy. It connects to the runtime on the first call, and again
// whenever the connection is lost.
func New(opts Options) (*Proxy, error) {
	if opts.Dial == nil {
		return nil, errors.New("no way to dial the runtime")
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return opts.Dial(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window),
		// gRPC's own back-off grows to two minutes, for which a runtime that is
		// back would look down.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}))
	if err != nil {
		return nil, err
	}
	p := &Proxy{conn: conn, methods: runtimeMethods(), log: &onceLog{print: opts.Log}}
	runtime := criserver.Forwarder{Client: runtimeapi.NewRuntimeServiceClient(conn)}
	var errs [3]error
	var stats *statskeycri.Interceptor
	p.lifecycle, errs[0] = lifecyclecri.NewInterceptor(runtime, lifecyclecri.Options{
		ReportOnly: opts.ReportOnly,
		OnEvent:    func(_ context.Context, e lifecyclecri.Event) { p.log.line(e.String()) },
	})
	p.names, errs[1] = reservationcri.NewInterceptor(evictor{runtime, p.log}, reservationcri.Options{
		Evict: opts.Evict, ReportOnly: opts.ReportOnly, Style: opts.Style,
		OnEvent: func(_ context.Context, e reservationcri.Event) { p.log.line(e.String()) },
	})
	stats, errs[2] = statskeycri.NewInterceptor(runtime, statskeycri.Options{ReportOnly: opts.ReportOnly, OnEvent: p.log.statsEvent})
	if err := errors.Join(errs[:]...); err != nil {
		conn.Close()
		return nil, err
	}

	// lifecycle is first. It must see a creation that is about to be refused,
	// which is the sign of a stuck kubelet, and stop an unknown holder before
	// that is judged.
	p.unary = []grpc.UnaryServerInterceptor{
		p.lifecycle.UnaryServerInterceptor(),
		p.names.UnaryServerInterceptor(),
		stats.UnaryServerInterceptor(),
	}
	p.server = grpc.NewServer(
		grpc.UnknownServiceHandler(p.forward),
		grpc.ChainStreamInterceptor(p.lifecycle.StreamServerInterceptor(), stats.StreamServerInterceptor()),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window),
		grpc.NumStreamWorkers(workers), grpc.WaitForHandlers(true))
	p.draining, p.drain = context.WithCancel(context.Background())
	return p, nil
}

// Serve accepts clients until Shutdown or Close, which close the listener.
func (p *Proxy) Serve(l net.Listener) error {
	if err := p.server.Serve(l); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Shutdown refuses new calls, ends the event streams, and lets the other calls
// finish until ctx ends. Then it closes the proxy.
func (p *Proxy) Shutdown(ctx context.Context) {
	abort := sync.OnceFunc(func() { p.Close() })
	defer abort()
	defer context.AfterFunc(ctx, abort)()
	p.drain()
	p.server.GracefulStop()
}

// Close fails the calls under way and waits for them to return.
func (p *Proxy) Close() error {
	p.drain()
	// The server is last, since it waits for creations and stops, which outlive
	// their callers.
	err := errors.Join(p.names.Close(), p.lifecycle.Close(), p.conn.Close())
	p.server.Stop()
	return err
}
