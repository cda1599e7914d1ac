package logs

import (
	"slices"
	"strings"

	"github.com/crikit/crikit/internal/doctor/evidence"
)

// Keywords returns the words of which a line needs one to be a sign, a step or
// the mark of a distribution.
func Keywords() []string {
	words := evidence.DistributionMarks()
	for _, s := range signatures {
		words = append(words, s.words)
	}
	for _, s := range steps {
		words = append(words, s.words)
	}
	slices.Sort(words)
	return slices.Compact(words)
}

func subjectWords() (words []string) {
	for _, p := range subjects {
		words = append(words, p.words)
	}
	return words
}

// wordFinder finds many words in one pass over a line, where a search for each in
// turn would take most of the doctor's time. It has the words by a hash of their
// first four bytes, so none may be shorter.
type wordFinder [1 << 12][]string

func hashOfStart(s string) uint32 {
	start := uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24
	return start * 2654435761 >> 20 // Knuth's multiplicative hash, cut to 12 bits
}

func newWordFinder(words []string) *wordFinder {
	f := new(wordFinder)
	for _, word := range words {
		f[hashOfStart(word)] = append(f[hashOfStart(word)], word)
	}
	return f
}

// appendFound appends each word that a line has to found, once.
func (f *wordFinder) appendFound(found []string, line string) []string {
	for ; len(line) >= 4; line = line[1:] {
		for _, word := range f[hashOfStart(line)] {
			if strings.HasPrefix(line, word) && !slices.Contains(found, word) {
				found = append(found, word)
			}
		}
	}
	return found
}
