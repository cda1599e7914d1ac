//go:build go1.25

package crio_test

import (
	"context"

	"google.golang.org/grpc"

	"github.com/crikit/crikit"
	"github.com/crikit/crikit/reservation/reservationcri"
)

// action stands for the function in CRI-O's main that makes the gRPC server.
func action(ctx context.Context, serve func(...grpc.ServerOption)) error {
	fixes, err := crikit.NewServerInterceptor(crikit.Options{
		Style:          reservationcri.CRIO,
		HoldEarlyStops: true,
		OnEvent:        func(ctx context.Context, e crikit.Event) { log.Warnf(ctx, "crikit: %s", e) },
	})
	if err != nil {
		return err
	}
	defer func() {
		if err := fixes.Shutdown(context.WithoutCancel(ctx)); err != nil {
			log.Warnf(ctx, "crikit: %v", err)
		}
	}()
	serve(
		grpc.ChainUnaryInterceptor(fixes.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(fixes.StreamServerInterceptor()),
	)
	return nil
}
