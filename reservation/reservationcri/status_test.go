package reservationcri_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

func TestToStatus(t *testing.T) {
	notFound := status.Error(codes.NotFound, "no such sandbox")
	for _, tc := range []struct {
		err  error
		code codes.Code
	}{
		{&reservation.ConflictError{}, codes.AlreadyExists},
		{fmt.Errorf("create: %w", &reservation.ConflictError{Err: notFound}), codes.AlreadyExists},
		{&reservation.ConflictError{Err: context.DeadlineExceeded}, codes.DeadlineExceeded},
		{&reservation.ConflictError{Err: context.Canceled}, codes.Canceled},
		{fmt.Errorf("%w: empty name", reservation.ErrInvalid), codes.InvalidArgument},
		{reservation.ErrClosed, codes.Unavailable},
	} {
		got := reservationcri.ToStatus(tc.err)
		if s := status.Convert(got); s.Code() != tc.code || s.Message() != tc.err.Error() || !errors.Is(got, tc.err) {
			t.Errorf("ToStatus(%v) = %v, want %v with the same text and cause", tc.err, s, tc.code)
		}
	}
	for _, err := range []error{nil, notFound, context.Canceled} {
		if got := reservationcri.ToStatus(err); got != err { //nolint:errorlint // it must be the very same
			t.Errorf("ToStatus(%v) = %v", err, got)
		}
	}
	if status.Code(&reservation.ConflictError{Err: notFound}) == codes.NotFound {
		t.Error("without ToStatus a conflict reads as NotFound")
	}
}

func TestIsConflict(t *testing.T) {
	for text, want := range map[string]bool{
		(&reservation.ConflictError{}).Error(): true,
		// CRI-O
		"Kubelet may be retrying requests that are timing out in CRI-O due to system load: error reserving ctr name N for id I: name is reserved": true,
		// containerd 1.6, and 2.4
		`failed to reserve sandbox name "N": name "N" is reserved for "I"`:                                                            true,
		`failed to reserve container name "N"; check if another CreateContainer request is in progress: name "N" is reserved for "I"`: true,

		`failed to reserve container name "N": no space left on device`: false,
		`port "80" is reserved for "ingress"`:                           false,
		"already exists":                                                false,
	} {
		for _, err := range []error{errors.New(text), status.Error(codes.Unknown, text)} {
			if reservationcri.IsConflict(err) != want {
				t.Errorf("IsConflict(%v) is not %v", err, want)
			}
		}
	}
	if reservationcri.IsConflict(nil) {
		t.Error("nil is a conflict")
	}
}
