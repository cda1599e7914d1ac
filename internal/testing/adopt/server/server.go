// Package server is the example that the README and docs/interceptor.md begin with.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/crikit/crikit"
)

// serve runs a runtime's CRI server, with crikit's fixes, until ctx ends.
func serve(ctx context.Context, listener net.Listener, runtime runtimeapi.RuntimeServiceServer) error {
	fixes, err := crikit.NewServerInterceptor(crikit.Options{
		OnEvent: func(ctx context.Context, e crikit.Event) { slog.WarnContext(ctx, "crikit", "event", e) },
	})
	if err != nil {
		return err
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(fixes.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(fixes.StreamServerInterceptor()),
	)
	runtimeapi.RegisterRuntimeServiceServer(server, runtime)
	context.AfterFunc(ctx, server.GracefulStop)
	serveErr := server.Serve(listener)

	// A creation can outlive its call, so GracefulStop has not waited for it.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return errors.Join(serveErr, fixes.Shutdown(ctx))
}
