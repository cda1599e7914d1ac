package statskey

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// candidate is the entry of one value, and what becomes of that value.
type candidate struct {
	Entry
	reason Reason     // It is zero if the value is kept.
	next   *candidate // This is the next one with the same pod name.
}

type podName struct{ namespace, name string }

// choose sets the reason of each candidate that is to be dropped. Of two with equal
// entries it keeps the first.
func choose(candidates []candidate, opts Options) {
	firstOfPod := map[podName]*candidate{}
	for i := range slices.Backward(candidates) {
		c := &candidates[i]
		if name := (podName{c.Key.Namespace, c.Key.Pod}); name.namespace != "" && name.name != "" {
			c.next = firstOfPod[name]
			firstOfPod[name] = c
		}
	}
	var pod []*candidate
	for _, first := range firstOfPod {
		pod = pod[:0]
		for c := first; c != nil; c = c.next {
			pod = append(pod, c)
		}
		chooseInPod(pod, opts)
	}
}

func chooseInPod(pod []*candidate, opts Options) {
	slices.SortStableFunc(pod, byUIDAndContainer)
	severalUIDs := pod[0].UID != pod[len(pod)-1].UID
	if severalUIDs && !opts.PerUID {
		dropOtherUIDs(pod, opts.KeepLiveUIDs)
	}
	dropDuplicates(pod)
	for _, c := range pod {
		if c.terminated() && (c.reason != 0 || opts.LiveOnly) {
			c.reason = Terminated
		}
	}
}

// byUIDAndContainer puts each UID's candidates together, and among them each
// container's, with the best first.
func byUIDAndContainer(a, b *candidate) int {
	switch {
	case a.UID != b.UID:
		return strings.Compare(a.UID, b.UID)
	case a.Key.Container != b.Key.Container:
		return strings.Compare(a.Key.Container, b.Key.Container)
	}
	return compareEntries(&b.Entry, &a.Entry)
}

// dropDuplicates leaves one candidate for each UID and container of a sorted pod.
func dropDuplicates(pod []*candidate) {
	for len(pod) > 0 {
		n := 1
		for n < len(pod) && pod[n].UID == pod[0].UID && pod[n].Key.Container == pod[0].Key.Container {
			n++
		}
		kept := outermost(pod[:n])
		for _, c := range pod[:n] {
			if c != kept && c.reason == 0 {
				c.reason = Duplicate
			}
		}
		pod = pod[n:]
	}
}

// outermost returns the best of one container's sorted candidates or, if that is a
// cgroup inside the container, the outermost cgroup around it. This rule cannot be
// part of the sort, because it would make the order intransitive.
func outermost(container []*candidate) *candidate {
	best := container[0]
	for _, c := range container[1:] {
		containsBest := c.ID != "" && strings.HasPrefix(best.ID, c.ID+"/")
		if containsBest && c.liveness() == best.liveness() {
			best = c
		}
	}
	return best
}

// dropOtherUIDs chooses one UID of a sorted pod. Of two that rank the same it takes
// the greater, which comes later.
func dropOtherUIDs(pod []*candidate, keepLive bool) {
	chosen := firstIncarnation(pod)
	for rest := pod[len(chosen.candidates):]; len(rest) > 0; {
		other := firstIncarnation(rest)
		rest = rest[len(other.candidates):]
		if cmp.Or(cmp.Compare(other.liveness, chosen.liveness), compareTimes(other.start, chosen.start)) >= 0 {
			chosen, other = other, chosen
		}
		if other.live && keepLive {
			continue
		}
		for _, c := range other.candidates {
			c.reason = OtherUID
		}
	}
}

// incarnation sums up the candidates of one pod name and UID.
type incarnation struct {
	candidates []*candidate
	live       bool
	liveness   uint8 // This is the highest of its candidates'.
	// start is the earliest time, since an old pod's container may have
	// restarted after the new pod began.
	start time.Time
}

// firstIncarnation sums up the first UID of a sorted pod.
func firstIncarnation(pod []*candidate) (in incarnation) {
	for n, c := range pod {
		if c.UID != pod[0].UID {
			break
		}
		in.candidates = pod[:n+1]
		in.live = in.live || c.keepsPodLive()
		in.liveness = max(in.liveness, c.liveness())
		earliest := in.start.IsZero() || compareTimes(c.CreatedAt, in.start) < 0
		if earliest && !c.CreatedAt.IsZero() {
			in.start = c.CreatedAt
		}
	}
	return in
}
