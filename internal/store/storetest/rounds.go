package storetest

import (
	"strings"
	"time"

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
	"the wait of a job that has not asked starts when it does": func(s script) {
		s.acquire("holder", held)
		unasked, enrolled := enrollment("b"), s.Now()
		unasked.About += store.Unasked
		s.enroll(enrollment("a"), unasked)
		s.Advance(second)
		equal(s, "start of a", s.acquire("a", waiting, job("a")).Since, enrolled)
		b := s.acquire("b", waiting, job("b"))
		equal(s, "start of b", b.Since, s.Now())
		equal(s, "b is unasked", b.Unasked, false)
	},
	"the wait of a job does not start while only a backlog that has not asked is in its way": func(s script) {
		backlog := []store.Enrollment{enrollment("a"), enrollment("b"), enrollment("c")}
		for i := range backlog {
			backlog[i].About += store.Unasked
		}
		s.enroll(backlog...)
		s.park("c", "d")
		s.Do(store.StandBy{Lock: name, Terms: enrollment("b").Terms, Marker: "other", Keep: time.Hour, Elsewhere: true})
		s.Advance(time.Millisecond)
		for _, id := range []string{"b", "c", "d"} {
			for _, which := range []string{"first", "second"} {
				result := s.acquire(id+"2", waiting, job(id))
				equal(s, "start of "+id, result.Since, s.Now())
				equal(s, id+" is unasked, by the "+which+" reply", result.Unasked, true)
			}
		}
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
