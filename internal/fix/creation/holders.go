package creation

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/crikit/crikit/internal/conflict"
	"github.com/crikit/crikit/internal/cri"
)

// holder is a container or sandbox that has the name of a request.
type holder struct {
	cri.Record
	match match
	cause error // if set, why it keeps its name or why the request came
	// reported is set if an event has already said why it keeps its name.
	reported bool
}

// match says whether a holder is what the request asks for.
type match int

const (
	different match = iota
	same
	// unsure looks the same, but we did not see the request that made it.
	unsure
)

// action is what becomes of a request.
type action int

const (
	// proceed passes it on, since the name is free.
	proceed action = iota
	// join answers with the holder's ID, since the reply to an earlier try was lost.
	join
	// refuse answers with a conflict that names the holder.
	refuse
	// ask passes it on, since the runtime may free the name or know the request for
	// a retry. If it does neither, the request is refused.
	ask
)

// createUnlessHeld answers a request from the holder of its name, or has the
// runtime create what it asks for.
func (f *Fix) createUnlessHeld(ctx context.Context, r *request) (result, error) {
	act, h := f.decide(ctx, r)
	res, err := f.carryOut(ctx, r, act, h)
	if act != proceed || !IsConflict(err) || cri.Ended(ctx) || !r.History(ctx).OK {
		return res, err
	}
	// The name was taken after the listing, perhaps by the try that this one repeats.
	r.ForgetHistory()
	if len(f.holders(r, r.History(ctx))) == 0 {
		return res, err
	}
	act, h = f.decide(ctx, r)
	return f.carryOut(ctx, r, act, h)
}

func (f *Fix) carryOut(ctx context.Context, r *request, act action, h holder) (result, error) {
	switch {
	case act == proceed:
		return f.callRuntime(ctx, r)
	case act == join && !f.settings.DisableJoin:
		return joinHolder(ctx, r, h), nil
	case act == refuse && !f.settings.DisableConflictErrors:
		return result{}, conflictWith(ctx, r, h)
	}
	return f.leaveToRuntime(ctx, r, act, h)
}

// leaveToRuntime passes on a request whose name is held.
func (f *Fix) leaveToRuntime(ctx context.Context, r *request, act action, h holder) (result, error) {
	res, err := r.send(ctx)
	gotHolder := err == nil && res.id == h.ID // This is CRI-O's answer for a held name.
	switch {
	case act == ask && gotHolder && h.match == unsure:
		return joinHolder(ctx, r, h), nil
	case act == ask && (gotHolder || IsConflict(err)) && !f.settings.DisableConflictErrors:
		return result{}, conflictWith(ctx, r, h)
	case gotHolder:
		return result{id: h.ID}, nil
	case err == nil:
		f.madeFrom.Set(r.name, r.fingerprint)
	}
	return res, err
}

// reportHolder emits the events that createUnlessHeld would.
func (f *Fix) reportHolder(ctx context.Context, r *request) error {
	act, h := f.decide(ctx, r)
	conflicts := act == refuse || act == ask && h.match == different
	switch {
	case act == join && !f.settings.DisableJoin:
		joinHolder(ctx, r, h)
	case conflicts && !f.settings.DisableConflictErrors:
		return conflictWith(ctx, r, h)
	}
	return nil
}

// decide says what becomes of a request, and because of which holder. It removes
// the exited holders, if the settings allow that.
func (f *Fix) decide(ctx context.Context, r *request) (action, holder) {
	history := r.History(ctx)
	holders := f.holders(r, history)
	if len(holders) == 0 {
		return proceed, holder{}
	}
	misdated, stepped := cri.SteppedBack(history.Records, r.Wanted.Attempt)
	if stepped {
		for n := range holders {
			holders[n].cause = fmt.Errorf("the earlier attempt %d, %q, has a later creation time, so the clock may have stepped back", misdated.Attempt, misdated.ID)
		}
	}
	if act, h, found := liveHolder(holders); found {
		return act, h
	}
	if stepped && !f.settings.RemoveAfterClockStep {
		return refuse, holders[0] // A removal would run finished work again.
	}
	if f.settings.RemoveExited {
		return f.removeAll(ctx, r, holders)
	}
	for _, h := range holders {
		if r.Liveness(ctx, h.Record, r.cgroupParent, false) == cri.Alive {
			h.cause = errAlive
			return refuse, h
		}
	}
	return ask, holders[0]
}

// liveHolder returns the holder that decides, among those not listed as ended.
func liveHolder(holders []holder) (_ action, _ holder, found bool) {
	for _, rule := range []struct {
		match  match
		action action
	}{{different, refuse}, {same, join}, {unsure, ask}} {
		for _, h := range holders {
			ended := h.State == cri.Exited || h.State == cri.NotReady
			if h.match == rule.match && !ended {
				return rule.action, h, true
			}
		}
	}
	return proceed, holder{}, false
}

// holders returns who has a request's name, newest first.
func (f *Fix) holders(r *request, history cri.History) []holder {
	var holders []holder
	for _, record := range history.Records {
		if record.Attempt != r.Wanted.Attempt || !r.sharesPod(history, record) {
			continue
		}
		holders = append(holders, holder{Record: record, match: f.compare(r, history, record)})
	}
	// A runtime lists in no fixed order, and an error's text should not vary.
	slices.SortFunc(holders, func(a, b holder) int {
		return cmp.Or(cmp.Compare(b.CreatedAt, a.CreatedAt), cmp.Compare(b.ID, a.ID))
	})
	return holders
}

// sharesPod reports whether a record's name is made from the request's pod.
func (r *request) sharesPod(history cri.History, record cri.Record) bool {
	if record.IsSandbox {
		return history.Sandboxes[record.ID].GetMetadata().GetUid() == r.key.podUID
	}
	pod := cri.Record{UID: r.key.podUID, Pod: r.key.pod, Namespace: r.key.namespace}
	return record.SandboxID == r.Wanted.SandboxID || record.InPodOf(pod)
}

// compare says whether a holder is what the request asks for.
func (f *Fix) compare(r *request, history cri.History, record cri.Record) match {
	madeFrom, seen := f.madeFrom.Get(r.name)
	if seen && madeFrom != r.fingerprint {
		return different
	}
	if record.IsSandbox {
		return compareSandbox(r, record, history.Sandboxes[record.ID].GetRuntimeHandler())
	}
	c := history.Containers[record.ID]
	sameImage := slices.Contains([]string{c.GetImage().GetImage(), c.GetImageRef(), c.GetImageId()}, r.image)
	switch {
	case record.State != cri.Created || record.SandboxID != r.Wanted.SandboxID || !sameImage:
		return different
	case seen:
		return same
	}
	return unsure
}

// compareSandbox needs no memory of the request, since the kubelet would use a
// ready sandbox anyway once it saw it listed.
func compareSandbox(r *request, record cri.Record, listedHandler string) match {
	switch {
	case record.State != cri.Ready:
		return different
	case r.runtimeHandler == "" || r.runtimeHandler == listedHandler:
		return same // The default handler may be listed by its name.
	case listedHandler == "":
		return unsure // CRI-O lists no handler.
	}
	return different
}

func joinHolder(ctx context.Context, r *request, h holder) result {
	r.emit(ctx, cri.Event{Kind: cri.RetryJoined, About: h.Record})
	return result{id: h.ID}
}

func conflictWith(ctx context.Context, r *request, h holder) error {
	described := Describe(r.name, h.Record)
	if !h.reported {
		r.emit(ctx, cri.Event{Kind: cri.NameConflict, About: h.Record, Detail: "its state is " + described.State.String(), Err: h.cause})
	}
	return &conflict.ConflictError{Holder: described, Err: h.cause}
}
