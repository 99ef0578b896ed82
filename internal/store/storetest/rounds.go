package storetest

import (
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// enrollment is for a job whose group is its first letter, if that is a capital.
func enrollment(id string, terms ...term) store.Enrollment {
	job := store.Enrollment{Marker: "page", Keep: time.Hour}
	job.Terms = store.Terms{Client: Client, About: "about", Job: id, Liveness: liveness, Weight: 1, Limit: 1}
	if group := id[:1]; group != strings.ToLower(group) {
		job.About = store.WithGroup(job.About, group)
	}
	for _, set := range terms {
		set(&job.Terms)
	}
	return job
}

func (s script) enroll(jobs ...store.Enrollment) store.Result {
	s.t.Helper()
	return s.expect(absent, store.Enroll{Lock: name, Grace: grace, Jobs: jobs})
}

func (s script) enrollAll(ids string) {
	s.t.Helper()
	for id := range strings.FieldsSeq(ids) {
		s.enroll(enrollment(id))
	}
}

// run has a parked job come for its turn, and leave.
func (s script) run(id string) {
	s.t.Helper()
	s.expect(held, store.Acquire{Lock: name, ID: "run-" + id, Terms: enrollment(id).Terms})
	s.release("run-" + id)
}

var roundTests = map[string]func(s script){
	"groups take turns, each in its own order": func(s script) {
		s.acquire("holder", held)
		s.enrollAll("A1 A2 A3 A4 B1 B2 C1")
		s.line("@A1 @A2 @B1 @C1 @A3 @B2 @A4")
		s.expect(waiting, store.Acquire{Lock: name, ID: "asks", Terms: enrollment("C2").Terms})
		s.enrollAll("plain")
		s.line("@A1 @A2 @B1 @C1 @A3 @B2 asks @A4 @plain")
	},
	"a priority comes before a round": func(s script) {
		s.acquire("holder", held)
		s.enrollAll("A1 A2 A3")
		s.enroll(enrollment("A4", priority(1)), enrollment("B1", priority(-1)), enrollment("B2"))
		s.line("@A4 @A1 @A2 @B2 @A3 @B1")
	},
	"a stream of new groups starves nobody": func(s script) {
		s.enrollAll("A1 A2 A3 B1")
		s.run("A1")
		s.enrollAll("C1")
		s.run("A2")
		s.enrollAll("D1")
		s.line("@B1 @A3 @C1 @D1")
	},
	"a new group joins a backlog's first round, though a later job of that has asked": func(s script) {
		s.acquire("holder", held)
		for _, id := range []string{"C1", "A1", "A2", "A3"} {
			job := enrollment(id)
			job.Elsewhere = true
			s.enroll(job)
		}
		s.enrollAll("A4 B1")
		s.line("@C1 @A1 @A2 @B1 @A3 @A4")
	},
	"a group whose jobs have all run leaves nothing behind": func(s script) {
		s.enrollAll("A1 A2")
		s.run("A1")
		s.run("A2")
		equal(s, "place in an unused lock", s.acquire("next", held, job("next")).Place, "100000000000001")
	},
	"an enrolled job is woken for a free lock, and a replay changes nothing": func(s script) {
		op := []store.Enrollment{enrollment("a"), enrollment("b")}
		wakes := s.enroll(op...).Wakes
		equal(s, "wakes", len(wakes), 1)
		equal(s, "the wake", wakes[0].Job+" "+wakes[0].Marker, "a page")
		equal(s, "enrolled again", s.enroll(op...).Enrolled[1], store.Placed)
		s.line("@a @b")
	},
	"a lock with enrolled jobs notes for how long it has waited for them": func(s script) {
		const gap = 100 * time.Millisecond
		s.acquire("holder", held)
		equal(s, "records without an enrollment", len(s.idleTime()), 0)
		enrolled := s.Now()
		s.enroll(enrollment("a"), enrollment("b"), enrollment("c"))
		s.Advance(second)
		s.Do(store.Release{Lock: name, ID: "holder"})
		equal(s, "before any job is back", s.idleTime()[0], 0)

		s.Advance(gap)
		s.acquire("a2", held, job("a"))
		equal(s, "after a short gap", s.idleTime()[0], enrolled.Add(10*gap))
		s.acquire("b2", waiting, job("b"))
		s.Advance(second)
		s.Do(store.Release{Lock: name, ID: "a2"})
		s.Advance(second)
		equal(s, "after a job that was in time", s.idleTime()[0], enrolled.Add(10*gap))

		s.Do(store.Release{Lock: name, ID: "b2"})
		s.Advance(second)
		s.acquire("c2", held, job("c"))
		equal(s, "two turns ahead after a long gap", s.idleTime()[0], s.Now().Add(2*second))
		s.Do(store.Pause{Lock: name, For: second})
		equal(s, "in a pause", s.idleTime()[0], s.Now())
		s.Do(store.Release{Lock: name, ID: "c2"})
		equal(s, "records once the lock is unused", len(s.idleTime()), 0)
	},
	"a pause leaves out the time in which the lock passed on, and as much of the time before": func(s script) {
		s.acquire("holder", held)
		s.enroll(enrollment("a"), enrollment("b"), enrollment("c"), enrollment("d"))
		s.Advance(second)
		passOn := func(from, to string) store.Time {
			s.Do(store.Release{Lock: name, ID: from})
			s.acquire(to+"2", held, job(to))
			return s.Now()
		}
		granted, before := passOn("holder", "a"), s.idleTime()[0]
		s.Advance(second)
		s.Do(store.Pause{Lock: name})
		equal(s, "at the end of no pause", s.idleTime()[0], before)
		s.Do(store.Pause{Lock: name, For: second})
		equal(s, "at a first pause", s.idleTime()[0], granted)

		s.Do(store.Pause{Lock: name, For: 3 * second})
		s.Advance(3 * second)
		passOn("a2", "b")
		s.Advance(4 * second)
		s.Do(store.Pause{Lock: name, For: time.Hour})
		equal(s, "at one from the first holder after that", s.idleTime()[0], granted)

		s.Do(store.Pause{Lock: name})
		s.Advance(second)
		passOn("b2", "c")
		s.Do(store.Pause{Lock: name, For: second})
		equal(s, "at one after a second's work", s.idleTime()[0], granted.Add(2*second))

		s.Advance(10 * second)
		granted = passOn("c2", "d")
		s.Do(store.Pause{Lock: name, For: second})
		equal(s, "at one after much work", s.idleTime()[0], granted)
	},
	"a job is excused while no delivery finds the lock full": func(s script) {
		s.acquire("holder", held)
		s.enroll(enrollment("a"), enrollment("b"), enrollment("c"), enrollment("d"))
		equal(s, "behind a holder", s.acquire("b2", waiting, job("b")).Excused, false)
		s.Advance(second)
		s.Do(store.Release{Lock: name, ID: "holder"})
		equal(s, "soon after that", s.acquire("c2", waiting, job("c")).Excused, false)
		s.Advance(second)
		equal(s, "later", s.acquire("d2", waiting, job("d")).Excused, true)
	},
	"the wait of an enrolled job for a further lock starts when it first asks": func(s script) {
		s.acquire("holder", held)
		further := enrollment("a")
		further.Elsewhere = true
		s.enroll(further)
		s.Advance(second)
		asked := s.Now()
		equal(s, "its start", s.acquire("a2", waiting, job("a")).Since, asked)
		s.Do(store.Park{Lock: name, ID: "a2", Job: "a", Keep: time.Hour, Grace: second})
		for _, marker := range []string{"a3", "a4"} {
			s.Do(store.StandBy{Lock: name, Terms: further.Terms, Marker: marker, Keep: time.Hour, Elsewhere: true})
		}
		further.Replaces = "a4"
		s.enroll(further)
		s.Advance(second)
		equal(s, "its start after a wait elsewhere", s.acquire("a5", waiting, job("a")).Since, asked)
	},
	"an enrollment replaces only the place that it names, and keeps its rank": func(s script) {
		s.acquire("holder", held)
		s.park("a", "b", "c")
		again := enrollment("b")
		again.Replaces = "b"
		enrolled := s.enroll(enrollment("a"), again, enrollment("d", room(3))).Enrolled
		equal(s, "enrolled", [3]store.Enrolled(enrolled), [3]store.Enrolled{store.PlacedBefore, store.Placed, store.NoRoom})
		s.line("@a @b @c")
		s.Do(store.Drop{Lock: name, Job: "a", Marker: "page"})
		s.Do(store.Drop{Lock: name, Job: "b", Marker: "page"})
		s.line("@a @c")
	},
	"an enrollment replaces a place that is older than its page": func(s script) {
		s.acquire("holder", held)
		s.park("old")
		s.Advance(second)
		s.park("new")
		jobs := []store.Enrollment{enrollment("new"), enrollment("old")}
		jobs[0].ReplacesBefore, jobs[1].ReplacesBefore = s.Now(), s.Now()
		equal(s, "enrolled", [2]store.Enrolled(s.enroll(jobs...).Enrolled), [2]store.Enrolled{store.PlacedBefore, store.Placed})
		s.line("@old @new")
	},
}

func (s script) idleTime() []store.Time {
	return slicex.Map(s.Do(store.LookUp{Lock: name, ID: store.IdleID}).Entries, func(e store.Entry) store.Time { return e.Since })
}
