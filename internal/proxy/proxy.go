// Package proxy is the transport of examples/proxy: it forwards gRPC calls from
// a CRI client to a runtime, through a [crikit.Interceptor].
package proxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"

	"github.com/crikit/crikit"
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
	// Socket is the path that Dial connects to, for a client that asks.
	Socket string
	// Interceptor says what is done to the calls.
	Interceptor crikit.Options
	// Log, if set, is told of the transport's own troubles. It must not block.
	Log *slog.Logger
}

// Proxy forwards every gRPC call to the runtime.
type Proxy struct {
	id      string // by which it knows a call that has come back
	socket  string
	log     *slog.Logger
	conn    *grpc.ClientConn
	server  *grpc.Server
	methods map[string]method

	forwarded atomic.Uint64

	interceptor *crikit.Interceptor
	unary       grpc.UnaryServerInterceptor
	stream      grpc.StreamServerInterceptor

	open       context.Context // ends at Close, and with it every connection
	disconnect context.CancelFunc
	draining   context.Context // ends when Shutdown begins
	drain      context.CancelFunc
}

// New returns a proxy. It connects to the runtime on the first call, and again
// whenever the connection is lost.
func New(opts Options) (p *Proxy, err error) {
	if opts.Dial == nil {
		return nil, errors.New("no way to dial the runtime")
	}
	p = &Proxy{id: rand.Text(), socket: opts.Socket, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), methods: inspectedMethods()}
	p.open, p.disconnect = context.WithCancel(context.Background())
	p.draining, p.drain = context.WithCancel(p.open)
	wire := codec{encoding.GetCodecV2("proto")}
	p.conn, err = grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := opts.Dial(ctx)
			return bind(p.open, conn, err)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage), grpc.ForceCodecV2(wire)),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window),
		grpc.WithIdleTimeout(0), // so that WatchRuntime takes no quiet spell for a loss
		// gRPC's own back-off grows to two minutes, for which a runtime that is
		// back would look down.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}))
	if err != nil {
		return nil, err
	}
	p.interceptor, err = crikit.NewInterceptor(crikit.FromConn(p.conn), opts.Interceptor)
	if err != nil {
		p.conn.Close()
		return nil, err
	}
	p.unary, p.stream = p.interceptor.UnaryServerInterceptor(), p.interceptor.StreamServerInterceptor()
	p.server = grpc.NewServer(
		grpc.UnknownServiceHandler(p.forward),
		grpc.MaxRecvMsgSize(maxMessage), grpc.ForceServerCodecV2(wire),
		grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window),
		grpc.NumStreamWorkers(workers), grpc.WaitForHandlers(true))
	return p, nil
}

// Serve accepts clients until Shutdown or Close, which close the listener.
func (p *Proxy) Serve(l net.Listener) error {
	if err := p.server.Serve(boundListener{l, p.open}); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Forwarded returns how many calls the proxy has taken on for the runtime.
func (p *Proxy) Forwarded() uint64 { return p.forwarded.Load() }

// WatchRuntime keeps the proxy connected to the runtime until ctx ends or the
// proxy closes. It reports how the first try went, and each change after that.
func (p *Proxy) WatchRuntime(ctx context.Context, report func(connected bool)) {
	tried, wasConnected := false, false
	for p.draining.Err() == nil {
		state := p.conn.GetState()
		connected := state == connectivity.Ready
		firstFailure := !tried && state == connectivity.TransientFailure
		if connected != wasConnected || firstFailure {
			tried, wasConnected = true, connected
			report(connected)
		}
		p.conn.Connect()
		if changed := p.conn.WaitForStateChange(ctx, state); !changed {
			return
		}
	}
}

// Shutdown refuses new calls, and ends the event streams and the stops. It lets the
// other calls finish until ctx ends, even those whose callers have left. Then it
// closes the proxy.
func (p *Proxy) Shutdown(ctx context.Context) {
	abort := sync.OnceFunc(func() { p.Close() })
	defer abort()
	defer context.AfterFunc(ctx, abort)()
	p.drain()
	p.server.GracefulStop()
	_ = p.interceptor.Shutdown(ctx) // the program ends all the same
}

// Close drops every connection, and waits for the calls under way to fail.
func (p *Proxy) Close() error {
	p.disconnect()
	err := errors.Join(p.interceptor.Close(), p.conn.Close())
	p.server.Stop()
	return err
}
