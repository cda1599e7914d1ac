package recent

import "testing"

func TestMapForgetsWhatWasSetLongestAgo(t *testing.T) {
	var m Map[int, string]
	for key := range Limit {
		m.Set(key, "first")
	}
	m.Set(0, "again")
	m.Set(Limit, "new")
	m.Delete(2)
	for key, want := range map[int]string{0: "again", 1: "", 2: "", 3: "first", Limit: "new"} {
		if got, ok := m.Get(key); got != want || ok != (want != "") {
			t.Errorf("Get(%d) = %q, %t; want %q", key, got, ok, want)
		}
	}
	if got := len(m.Values()); got != Limit-1 {
		t.Errorf("%d values, want %d", got, Limit-1)
	}
}
