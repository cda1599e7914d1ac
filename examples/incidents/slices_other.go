//go:build !linux

package main

import (
	"context"
	"errors"
	"fmt"
)

type sliceCures struct{}

func workingSliceCures() sliceCures { return sliceCures{} }

func (sliceCures) sliceExists(context.Context, bool) (observation, error) {
	return observation{}, fmt.Errorf("cgroupsd needs Linux (%w)", errors.ErrUnsupported)
}

func (c sliceCures) busRestart(ctx context.Context, cured bool) (observation, error) {
	return c.sliceExists(ctx, cured)
}
