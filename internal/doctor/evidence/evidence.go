// Package evidence is what the doctor's readers find, and its diagnosis works
// from. Its limits bound the doctor's memory, whatever the input.
package evidence

import (
	"fmt"
	"strings"
	"time"
)

const (
	// MaxRecords limits the listings and their records together.
	MaxRecords = 250_000
	// MaxBytes limits the names and IDs of those records together.
	MaxBytes = 32 << 20
	// MaxSigns limits the different signs of each kind.
	MaxSigns = 2000
	// MaxName limits a name or an ID, in bytes. Kubernetes allows 253.
	MaxName = 256
)

// ErrTooMany is the error past [MaxRecords] or [MaxBytes].
var ErrTooMany = fmt.Errorf("the input lists more than %d containers and sandboxes, or %d MiB of their names", MaxRecords, MaxBytes>>20)

// Set is the evidence about one node. Its zero value is empty.
type Set struct {
	Listings []*Listing
	// Signs has each kind in the order of first sight, with no repeats.
	Signs [SignKinds][]Sign
	// Overflowed is set if a sign was dropped at [MaxSigns].
	Overflowed bool
	// Scraped is set if the input has a node's metrics, and Logged if it has
	// the kubelet's log at -v=2 or above.
	Scraped, Logged bool
	// Distribution is set if the node is of one that runs containerd in its own way.
	Distribution *Distribution
	// Runtime is containerd or crio, if the name of a socket says so.
	Runtime string

	records, bytes int
	index          map[Sign]int // into Signs
}

// AddListing adds an empty listing.
func (s *Set) AddListing(l *Listing) error {
	if s.records++; s.records > MaxRecords {
		return ErrTooMany
	}
	s.Listings = append(s.Listings, l)
	return nil
}

// Add appends a record to a listing of the set.
func (s *Set) Add(l *Listing, r *Record) error {
	for _, name := range []*string{&r.ID, &r.Name, &r.Sandbox, &r.Pod.Namespace, &r.Pod.Name, &r.Pod.UID} {
		if len(*name) > MaxName {
			return fmt.Errorf("a name or an ID exceeds %d bytes", MaxName)
		}
		*name = strings.Clone(*name)
		s.bytes += cost(*name)
	}
	if s.records++; s.records > MaxRecords || s.bytes > MaxBytes {
		return ErrTooMany
	}
	l.Records = append(l.Records, r)
	return nil
}

// cost is what a name counts towards [MaxBytes]. One that Kubernetes would not
// allow counts for more, since a report quotes it for the shell and for JSON.
func cost(name string) int {
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "" {
		return 8 * len(name)
	}
	return len(name)
}

// AddSign adds a sign, unless it is a repeat. Of one container's name conflicts
// it keeps the latest attempt's.
func (s *Set) AddSign(sign Sign) {
	if sign.Kind != TimedOut && sign.Kind != NameConflict && sign.Kind != HolderReturned {
		sign.Block = 0
	}
	sign = sign.detached()
	key := sign
	key.First, key.Last, key.Lasted, key.Age = time.Time{}, time.Time{}, 0, 0
	if sign.Kind == NameConflict && sign.Pod.UID != "" {
		key.Attempt, key.ID = 0, ""
	}
	signs := s.Signs[sign.Kind]
	switch i, seen := s.index[key]; {
	case seen && sign.Attempt == signs[i].Attempt && sign.ID == signs[i].ID:
		signs[i].extend(sign)
	case seen:
		if sign.Attempt > signs[i].Attempt || sign.Attempt == signs[i].Attempt && sign.ID != "" {
			signs[i] = sign
		}
	case len(signs) == MaxSigns:
		s.Overflowed = true
	default:
		if s.index == nil {
			s.index = map[Sign]int{}
		}
		s.index[key], s.Signs[sign.Kind] = len(signs), append(signs, sign)
	}
}

// Excerpt quotes the start of some input for an error message.
func Excerpt(s string) string {
	const limit = 200
	if s = strings.Join(strings.Fields(s[:min(len(s), 10*limit)]), " "); len(s) > limit {
		s = s[:limit] + "..."
	}
	return fmt.Sprintf("%q", s)
}
