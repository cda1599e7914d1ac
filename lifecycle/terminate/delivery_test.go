package terminate

import (
	"strings"
	"testing"

	"github.com/crikit/crikit/internal/proc"
)

func TestDelivery(t *testing.T) {
	frozen := proc.InSigwait("1")
	frozen.Pending, frozen.Frozen = true, true
	polls := map[rune]Status{
		'?': {},
		'd': {Disposition: Default},
		'c': {Disposition: Caught},
		'C': {Disposition: Caught, Pending: true},
		'w': {Disposition: Awaited},
		'1': proc.InSigwait("1"),
		'2': proc.InSigwait("2"),
		'F': frozen,
		'b': {Disposition: Blocked},
		'B': {Disposition: Blocked, Pending: true},
		'v': {Disposition: Blocked, Uninterruptible: true},
		'i': {Disposition: Ignored},
		'x': {Disposition: Discarded},
		'n': {Disposition: NoHandler},
		'N': {Disposition: NoHandler, Pending: true},
	}
	steady := strings.Repeat("b", steadyPolls)
	for _, tc := range []struct {
		name          string
		before, after string
		want          verdict
	}{
		{"no handler yet", "x", "xxx", unsettled},
		{"late handler", "x", "xxc", resend},
		{"late handler after a busy start-up", "n", "nnc", resend},
		{"ignored until its handler is ready", "i", "ic", resend},
		{"slept on in sigwait", "1", "111", unsettled},
		{"woke, and is in sigwait again", "1", "222", unsettled},
		{"sigwait for another, and later a handler", "1", "11xc", resend},
		{"sigwait for another, and later a second sigwait", "1", "12", resend},
		{"late sigwait", "n", "xw", resend},
		{"late signalfd", "x", "x" + steady, resend},
		{"a shell forks", "x", "xbxbbbxb" + steady[2:] + "x", unsettled},
		{"a shell waits in vfork", "x", "x" + strings.Repeat("v", 50), unsettled},
		{"sent as a shell forked", "b", "Bxc", resend},
		{"out of sight after the loss was seen", "x", "x?c", resend},

		{"a handler that removes itself", "c", "xxc", received},
		{"sigwait, and then draining", "1", "n" + steady, received},
		{"frozen in sigwait", "1", "Fc", received},
		{"signalfd, and later a handler", "b", "bc", received},
		{"signalfd, which is closed long after", "b", steady + "xc", received},
		{"blocked until its handler is ready", "b", "BBc", received},
		{"pending on the new handler", "x", "C", received},
		{"someone else has sent it again", "x", "xC", received},
		{"pending on a hidden sigwait", "n", "Nc", undecided},
		{"the default action", "d", "xc", received},
		{"unreadable before", "?", "xc", received},
		{"unreadable after", "x", "?xc", received},

		{"a handler appears in the window", "x", "c", undecided},
		{"woke from sigwait, and later has a handler", "1", "2xc", undecided},
		{"sigwait of an unknown kind, and later a handler", "w", "wnc", undecided},
		{"inside that handler", "x", "bc", undecided},
		{"seen only as it woke from sigwait", "n", "nw", undecided},
		{"in sigwait with wchan hidden, and then draining", "n", "n" + steady, undecided},
	} {
		d := newDelivery(polls[rune(tc.before[0])])
		for _, poll := range tc.after {
			d.observe(polls[poll])
		}
		if d.verdict != tc.want {
			t.Errorf("%s: %s, the signal, then %s: verdict %d, want %d", tc.name, tc.before, tc.after, d.verdict, tc.want)
		}
	}
}
