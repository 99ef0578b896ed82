package storetest

import (
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

var parkingTests = map[string]func(s script){
	"a parked job keeps its place without renewals": func(s script) {
		s.acquire("a", held, ttl(time.Minute))
		s.expect(held, store.Amend{Lock: name, ID: "a", Secret: "s"})
		since := s.Now()
		s.park("j")
		s.Advance(3 * liveness)
		s.acquire("b", waiting)
		s.woke(s.release("a"), "j")
		s.holders("")
		equal(s, "since", s.acquire("j2", held, job("j")).Since, since)
	},
	"a park that raced with the grant reports the grant": func(s script) {
		s.acquire("j", held, job("j"))
		s.expect(held, store.Park{Lock: name, ID: "j", Keep: time.Hour, Grace: grace, Job: "j"})
	},
	"a late copy of an acquire leaves its job parked": func(s script) {
		s.acquire("a", held)
		s.park("j")
		s.acquire("j", store.Parked, job("j"))
		s.line("@j")
	},
	"a second delivery waits behind the first": func(s script) {
		s.acquire("first", held, job("j"), limit(3))
		s.acquire("other", held, job("k"), limit(3))
		s.acquire("second", waiting, job("j"), limit(3))
		s.release("other")
		s.holders("first")
		s.release("first")
		s.holders("second")
	},
	"a job is not turned away for its own earlier delivery": func(s script) {
		s.acquire("a", held)
		s.acquire("first", waiting, job("j"), room(1))
		s.acquire("second", waiting, job("j"), room(1))
		s.acquire("other", store.Full, job("k"), room(1))
	},
	"absent heads share one grace and keep their rank": func(s script) {
		s.acquire("a", held)
		s.park("j1", "j2")
		s.acquire("b", waiting)
		s.acquire("c", waiting)
		s.woke(s.release("a"), "j1")
		equal(s, "check", s.told("b:w")[0].Status.Check, s.Now().Add(grace))
		s.Advance(grace)
		s.woke(s.renew("b", held), "j1 j2")
		s.acquire("back", waiting, job("j2"))
		s.line("@j1 back c")
		s.release("b")
		s.holders("back")
	},
	"when one job stays away, all are woken": func(s script) {
		s.acquire("a", held)
		s.park("j1", "j2", "j3", "j4", "j5", "j6")
		s.woke(s.release("a"), "j1")
		s.Advance(grace)
		s.woke(s.check(), "j1 j2 j3 j4 j5 j6")
		s.acquire("back3", waiting, job("j3"))
		s.acquire("back2", held, job("j2"))
	},
	"a release wakes ahead as far as it is asked to": func(s script) {
		s.acquire("a", held)
		s.acquire("b", waiting)
		s.park("j1", "j2", "j3")
		s.woke(s.expect(store.Released, store.Release{Lock: name, ID: "a", WakeAhead: 2}), "j1 j2")
		equal(s, "invited", s.acquire("back", waiting, job("j1")).WokenEarly, true)
		s.expect(store.Parked, store.Park{Lock: name, ID: "back", Keep: time.Hour, Grace: grace, AtTurn: true, Job: "j1"})
		s.woke(s.expect(absent, store.Check{Lock: name, WakeAhead: 9}), "")
		s.woke(s.release("b"), "j1")
	},
	"the jobs that could start at once are not among those ahead": func(s script) {
		s.acquire("a", held)
		for _, id := range []string{"j1", "j2", "j3", "j4"} {
			s.acquire(id, waiting, job(id), limit(2))
			s.expect(store.Parked, store.Park{Lock: name, ID: id, Keep: time.Hour, Grace: grace, Job: id})
		}
		s.woke(s.expect(store.Released, store.Release{Lock: name, ID: "a", WakeAhead: 1}), "j1 j2 j3")
		s.woke(s.expect(absent, store.Check{Lock: name, WakeAhead: 1}), "")
	},
	"all the jobs that fit are woken at once": func(s script) {
		s.acquire("a", held)
		s.parkWith(limit(2), "j1", "j2", "j3")
		s.woke(s.release("a"), "j1 j2")
	},
	"a woken job starts ahead of one that is on its way, but not for long": func(s script) {
		s.acquire("a", held)
		s.parkWith(limit(2), "j1", "j2", "j3", "j4")
		s.release("a")
		s.acquire("second", held, job("j2"), limit(2))
		s.woke(s.release("second"), "j3")
		s.Advance(grace / 4)
		s.acquire("third", held, job("j3"), limit(2))
		s.woke(s.release("third"), "j4")
		s.acquire("back", waiting, job("j4"), limit(2))
		// One that parks again must not spin.
		s.woke(s.expect(store.Parked, store.Park{Lock: name, ID: "back", Keep: time.Hour, Grace: grace, Job: "j4"}), "")
		s.woke(s.acquire("late", held, job("j1"), limit(2)), "j4")
	},
	"a woken job takes no room that an earlier one needs": func(s script) {
		s.acquire("a", held)
		s.parkWith(limit(3), "j1")
		s.parkWith(limit(2), "j2")
		s.parkWith(limit(3), "j3")
		s.woke(s.release("a"), "j1 j2 j3")
		s.acquire("third", waiting, job("j3"), limit(3))
	},
	"a woken reader passes no writer, however far that is from the head": func(s script) {
		s.acquire("a", held)
		s.parkWith(reader, series("j", many)...)
		s.acquire("writer", waiting, job("w"))
		s.parkWith(reader, "behind")
		s.release("a")
		if woken := s.checkFully(); !slices.Contains(woken, "behind") {
			s.t.Fatalf("woken: %v", woken)
		}
		s.acquire("back", waiting, job("behind"), reader)
	},
	"a woken job passes no caller that is no job": func(s script) {
		s.acquire("a", held)
		s.parkWith(limit(3), "j1")
		s.acquire("b", waiting, limit(3))
		s.parkWith(limit(3), "j2")
		s.woke(s.release("a"), "j1 j2")
		s.acquire("second", waiting, job("j2"), limit(3))
	},
	"a drop needs the marker, and moves the line on": func(s script) {
		s.acquire("a", held)
		s.park("j1", "j2")
		s.release("a")
		s.expect(absent, store.Drop{Lock: name, Marker: "stale", Job: "j1"})
		s.line("@j1 @j2")
		s.woke(s.expect(absent, store.Drop{Lock: name, Marker: "j1", Job: "j1"}), "j2")
	},
	"clearing the line wakes its jobs": func(s script) {
		s.acquire("a", held)
		s.park("j")
		s.acquire("b", waiting)
		result := s.expect(absent, store.Evict{Lock: name, ID: "op", Waiters: true})
		equal(s, "removed", result.Eviction.Removed, store.Removed{Holders: 1, Waiters: 2})
		s.woke(result, "j")
		s.told("b:x a:x")
	},
	"a wake whose client is gone goes to the namespace": func(s script) {
		wake := store.Wake{Job: "j", Marker: "m", Client: "gone", Since: s.Now()}
		s.expect(absent, store.Relay{Lock: name, Namespace: "ns", Wake: wake})
		s.Store.Listen("ns")
		testserver.Eventually(s.t, "the wake arrives", func() bool {
			s.Do(store.Relay{Lock: name, Namespace: "ns", Wake: wake})
			return len(s.relayed) > 0
		})
		equal(s, "wake", <-s.relayed, wake)
	},
	"no wake is lost while a client adds a namespace": func(s script) {
		wake := store.Wake{Job: "j", Marker: "m", Client: Client, Since: s.Now()}
		for _, namespace := range []string{"a", "b", "c", "d"} {
			s.Store.Listen(namespace)
			equal(s, "heard", s.Do(store.Relay{Lock: name, Namespace: "none", Wake: wake}).Heard, true)
			equal(s, "wake", testserver.Receive(s.t, s.relayed), wake)
		}
	},
	"the index hands a lock to one checker, and a park outruns its removal": func(s script) {
		const odd = "a lock\n%"
		enlist := store.Enlist{Namespace: "ns", Lock: odd, Every: second, Keep: time.Hour}
		claim := func() int { return len(s.Do(store.TakeDue{Namespace: "ns", Every: second}).Due) }
		delist := func() { s.Do(store.Delist{Namespace: "ns", Lock: odd, Due: s.Now().Add(second)}) }
		s.Do(enlist)
		equal(s, "due at once", claim(), 0)
		s.Advance(second)
		equal(s, "name", s.Do(store.TakeDue{Namespace: "ns", Every: second}).Due[0], odd)
		equal(s, "due twice", claim(), 0)
		s.Do(enlist)
		delist()
		s.Advance(second)
		equal(s, "due after a raced removal", claim(), 1)
		delist()
		s.Advance(second)
		equal(s, "due after a removal", claim(), 0)
	},
	"an unchanged summary is written again only before it would expire": func(s script) {
		op, first := store.PutSummaries{Set: store.Rounds, Summaries: []store.Summary{{Lock: "a", Namespace: "n", Text: "x"}}}, s.Now()
		writtenAfter := func(d time.Duration) store.Time {
			s.Advance(d)
			s.Do(op)
			return s.Do(store.ListSummaries{Set: store.Rounds, Count: 1}).Summaries[0].At
		}
		writtenAfter(0)
		equal(s, "an hour later", writtenAfter(time.Hour), first)
		equal(s, "returned", len(s.Do(op).Summaries), 1)
		equal(s, "half a day later", writtenAfter(store.SummaryLife/2), s.Now())
		equal(s, "in the other set", len(s.Do(store.ListSummaries{Count: 1}).Summaries), 0)
	},
	"a summary replaces the last of its lock and namespace, and lists by prefix": func(s script) {
		const odd = "a b\n%"
		put := func(lock, namespace, text string) []store.Summary {
			return s.Do(store.PutSummaries{Summaries: []store.Summary{{Lock: lock, Namespace: namespace, Text: text}}}).Summaries
		}
		list := func(prefix string) (texts []string) {
			for op := (store.ListSummaries{Prefix: prefix, Count: 1}); ; {
				page := s.Do(op)
				if len(page.Summaries) == 0 {
					return texts
				}
				texts, op.After = append(texts, page.Summaries[0].Text), page.Cursor
			}
		}
		put(odd, "n", "old")
		put("a", "n 2", "y")
		put("a", "n", "x")
		put("b", "n", "other")
		equal(s, "replaced", put(odd, "n", "z")[0], store.Summary{Lock: odd, Namespace: "n", Text: "old", At: s.Now()})
		s.same("by prefix", list("a"), "x y z")
		equal(s, "removed", put("a", "n", "")[0].Text, "x")
		s.same("all", list(""), "y z other")
	},
}
