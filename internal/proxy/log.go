package proxy

import (
	"context"
	"crypto/sha256"
	"strings"
	"sync"

	"github.com/crikit/crikit/statskey/statskeycri"
)

// remembered is how many different lines must come between two equal ones, at
// least, for the second to be printed.
const remembered = 10_000

// onceLog drops repeated lines: a kubelet retries every few seconds, and asks
// for stats as often.
type onceLog struct {
	print func(string)

	mu            sync.Mutex
	recent, older map[[sha256.Size]byte]bool
}

func (l *onceLog) line(text string) {
	if l.print != nil && l.isNew(text) {
		// An error from the runtime may have several lines.
		l.print(strings.ReplaceAll(text, "\n", `\n`))
	}
}

func (l *onceLog) isNew(text string) bool {
	key := sha256.Sum256([]byte(text))
	l.mu.Lock()
	defer l.mu.Unlock()
	seen := l.recent[key] || l.older[key]
	if l.recent == nil || len(l.recent) == remembered {
		l.recent, l.older = map[[sha256.Size]byte]bool{}, l.recent
	}
	l.recent[key] = true
	return !seen
}

// statsEvent logs each dead duplicate by itself, so that it is not logged again
// when another comes or goes.
func (l *onceLog) statsEvent(_ context.Context, e statskeycri.Event) {
	if len(e.Entries) == 0 {
		l.line(e.String())
	}
	for i := range e.Entries {
		one := e
		one.Entries = e.Entries[i : i+1]
		l.line(one.String())
	}
}
