package storetest

import (
	"maps"
	"strconv"
	"testing"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	held    = store.Held
	waiting = store.Waiting
	absent  = store.Absent
)

// Run runs the conformance suite on the stores that open returns.
func Run(t *testing.T, open Opener) {
	t.Helper()
	tests := maps.Clone(queueTests)
	maps.Copy(tests, faultTests)
	maps.Copy(tests, parkingTests)
	maps.Copy(tests, absenceTests)
	maps.Copy(tests, flowTests)
	maps.Copy(tests, roundTests)
	for title, test := range tests {
		t.Run(title, func(t *testing.T) { test(script{NewRig(t, open), t}) })
	}
}

// crowd puts more requests in line than one operation handles.
func (s script) crowd(want store.State, terms ...term) int {
	const n = 2*store.Batch + 5
	for i := range n {
		s.acquire("n"+strconv.Itoa(i), want, terms...)
	}
	return n
}

var queueTests = map[string]func(s script){
	"a release serves the next in line and tells nobody else": func(s script) {
		s.acquire("a", held)
		equal(s, "ahead of b", s.acquire("b", waiting).Ahead, 0)
		equal(s, "ahead of c", s.acquire("c", waiting).Ahead, 1)
		s.release("a")
		s.told("b:h")
		s.release("b")
		s.told("c:h")
	},
	"tokens start at the clock and grow when it stands or steps back": func(s script) {
		first := s.acquire("a", held).Token
		equal(s, "first token", first, int64(s.Now()))
		s.release("a")
		s.Advance(-second)
		equal(s, "second token", s.acquire("b", held).Token, first+1)
		s.acquire("c", waiting)
		s.release("b")
		s.release("c")
		equal(s, "fourth token", s.acquire("d", held).Token, first+3)
	},
	"a try passes nobody and learns who is in its way": func(s script) {
		s.acquire("a", held, limit(3))
		s.acquire("heavy", waiting, limit(3), weight(3))
		refusal := s.acquire("b", store.Busy, limit(3), priority(100), try)
		equal(s, "ahead", refusal.Ahead, 1)
		equal(s, "holder", refusal.Blocker.About, "about-a")
		s.line("heavy")
	},
	"light requests do not pass a heavy one until it leaves": func(s script) {
		s.acquire("a", held, limit(4), weight(2))
		s.acquire("heavy", waiting, limit(4), weight(3))
		s.acquire("b", waiting, limit(4))
		s.acquire("c", waiting, limit(4))
		s.release("heavy")
		s.told("b:h c:h")
	},
	"the strictest limit holds for as long as its holder does": func(s script) {
		s.acquire("loose", held, limit(5))
		s.acquire("strict", held, limit(2))
		s.acquire("c", waiting, limit(5))
		s.acquire("d", waiting, limit(5))
		s.release("strict")
		s.holders("loose c d")
	},
	"readers share, and none passes a writer": func(s script) {
		s.acquire("r1", held, reader)
		s.acquire("r2", held, reader)
		s.acquire("w", waiting)
		s.acquire("r3", waiting, reader)
		s.acquire("r4", waiting, reader)
		s.release("r1")
		s.told("")
		s.release("r2")
		s.holders("w")
		s.release("w")
		s.holders("r3 r4")
	},
	"many readers are granted in batches": func(s script) {
		s.acquire("w", held)
		n := s.crowd(waiting, reader)
		equal(s, "more", s.release("w").More, true)
		equal(s, "first batch", len(s.list(false)), store.Batch)
		equal(s, "still more", s.check().More, true)
		equal(s, "holders", s.check().Census.Holders, n)
	},
	"priority comes before arrival": func(s script) {
		s.acquire("a", held)
		s.acquire("low", waiting, priority(-100))
		s.acquire("b", waiting)
		s.acquire("high1", waiting, priority(100))
		s.acquire("high2", waiting, priority(100))
		s.acquire("c", waiting)
		s.line("high1 high2 b c low")
	},
	"a shuffle moves only those who asked for one": func(s script) {
		s.acquire("a", held)
		s.acquire("fifo", waiting)
		s.acquire("s1", waiting, shuffle(2)) // draws fifo
		s.acquire("s2", waiting, shuffle(1)) // draws s1
		s.line("fifo s2 s1")
	},
	"a full line refuses, and a free lock needs no room": func(s script) {
		s.acquire("a", held, room(0))
		s.acquire("b", store.Full, room(0))
		s.acquire("c", waiting, room(1))
		s.acquire("d", store.Full, room(1), priority(9))
		s.line("c")
	},
	"a leader is remembered unless it is forced out": func(s script) {
		previous := func() string { return s.check().Census.Previous }
		s.acquire("a", held)
		s.expect(held, store.Amend{Lock: name, ID: "a", Lead: true})
		s.release("a")
		s.acquire("b", held)
		s.release("b")
		equal(s, "after a candidate that never led", previous(), "about-a")
		s.acquire("c", held)
		s.expect(held, store.Amend{Lock: name, ID: "c", Lead: true})
		s.expect(absent, store.Evict{Lock: name, ID: "op"})
		equal(s, "after an eviction", previous(), "")
	},
	"a leader that has resigned is remembered for an hour": func(s script) {
		s.acquire("a", held)
		s.expect(held, store.Amend{Lock: name, ID: "a", Lead: true})
		s.release("a")
		s.Advance(store.LeaderMemory - second)
		s.acquire("other", held) // which lets a store clean up
		equal(s, "previous", s.check().Census.Previous, "about-a")
	},
	"names are listed by a prefix that is plain text": func(s script) {
		for _, name := range []string{"a*b", "a*", "axb", `a\*`, "{}", "b"} {
			s.Do(store.Acquire{Lock: name, ID: "a", Terms: store.Terms{Client: Client, Liveness: liveness, Weight: 1}})
		}
		for prefix, want := range map[string]int{"a*": 2, "a": 4, `a\`: 1, "[a]": 0, "?": 0, "{": 1, "": 6} {
			n := 0
			for names, err := range s.Store.Names(s.t.Context(), prefix) {
				equal(s, "error", err, nil)
				n += len(names)
			}
			equal(s, "names under "+prefix, n, want)
		}
	},
}
