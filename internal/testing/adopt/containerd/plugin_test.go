//go:build go1.25

// Package containerd compiles and runs the code of docs/adopt-containerd.md. This
// file has that code, with stand-ins for the names that it finds in containerd.
package containerd

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"

	"github.com/crikit/crikit"
)

type logger struct {
	mu    sync.Mutex
	kinds []crikit.EventKind
}

func (l *logger) G(context.Context) *logger { return l }

func (l *logger) Warnf(_ string, e crikit.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.kinds = append(l.kinds, e.Kind)
}

func (l *logger) has(kind crikit.EventKind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.kinds, kind)
}

type grpcServer struct {
	*grpc.Server
	fixes *crikit.Interceptor
}

func (s grpcServer) Close() error {
	s.Stop()
	return s.fixes.Close()
}

func initPlugin(log *logger) (*grpcServer, error) {
	var unaryOpts []grpc.UnaryServerInterceptor
	var streamOpts []grpc.StreamServerInterceptor

	fixes, err := crikit.NewServerInterceptor(crikit.Options{
		HoldEarlyStops: true,
		OnEvent:        func(ctx context.Context, e crikit.Event) { log.G(ctx).Warnf("crikit: %s", e) },
	})
	if err != nil {
		return nil, err
	}
	unaryOpts = append(unaryOpts, fixes.UnaryServerInterceptor())
	streamOpts = append(streamOpts, fixes.StreamServerInterceptor())

	return &grpcServer{grpc.NewServer(grpc.ChainUnaryInterceptor(unaryOpts...), grpc.ChainStreamInterceptor(streamOpts...)), fixes}, nil
}
