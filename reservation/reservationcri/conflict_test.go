package reservationcri_test

import (
	"errors"
	"strconv"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/crikit/crikit/reservation"
	"github.com/crikit/crikit/reservation/reservationcri"
)

func TestIsConflict(t *testing.T) {
	for text, want := range map[string]bool{
		(&reservation.ConflictError{}).Error(): true,
		// CRI-O, its older releases, and its storage
		"Kubelet may be retrying requests that are timing out in CRI-O due to system load: error reserving ctr name N for id I: name is reserved": true,
		"error reserving pod name N for id I":           true,
		"error reserving ctr name N for id I":           true,
		`the container name "N" is already in use by I`: true,
		// containerd 1.6, and 2.4
		`failed to reserve sandbox name "N": name "N" is reserved for "I"`:                                                            true,
		`failed to reserve container name "N"; check if another CreateContainer request is in progress: name "N" is reserved for "I"`: true,
		// Docker
		`Conflict. The container name "/N" is already in use by container "I"`: true,

		`failed to reserve container name "N": no space left on device`: false,
		`port "80" is reserved for "ingress"`:                           false,
		`port "80" is already in use by container name "N"`:             false,
		"error reserving memory for id I":                               false,
		"already exists":                                                false,
	} {
		logged := "err=" + strconv.Quote(text)
		for _, err := range []error{errors.New(text), status.Error(codes.Unknown, text), errors.New(logged), errors.New(strconv.Quote(logged))} {
			if reservationcri.IsConflict(err) != want {
				t.Errorf("IsConflict(%v) is not %v", err, want)
			}
		}
	}
	if reservationcri.IsConflict(nil) {
		t.Error("nil is a conflict")
	}
}
