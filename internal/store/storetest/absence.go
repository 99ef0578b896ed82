package storetest

import (
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// many is more jobs than one operation handles.
const many = store.Batch + 9

// series returns prefix1 to prefixN.
func series(prefix string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = prefix + strconv.Itoa(i+1)
	}
	return ids
}

// parkAgain has each parked job come back, and park once more.
func (s script) parkAgain(jobs ...string) {
	for _, id := range jobs {
		s.acquire("back", waiting, job(id))
		s.expect(store.Parked, store.Park{Lock: name, ID: "back", Keep: time.Hour, Grace: grace, Job: id})
	}
}

// checkFully checks until no work is left, and returns the jobs that were woken.
func (s script) checkFully() (woken []string) {
	for result := (store.Result{More: true}); result.More; {
		result = s.expect(absent, store.Check{Lock: name, WakeCursor: result.WakeCursor})
		for _, wake := range result.Wakes {
			woken = append(woken, wake.Job)
		}
	}
	return woken
}

// serve releases the holder a, and acts as a job system whose jobs come as soon as
// they are woken, unless their id starts with "absent". It returns the order in
// which n of them ran, and for how long the lock idled.
func (s script) serve(n int) (ran []string, idle time.Duration) {
	var results []store.Result
	do := func(op store.Op) store.Result {
		results = append(results, s.Do(op))
		return results[len(results)-1]
	}
	do(store.Release{Lock: name, ID: "a"})
	for delivery := 0; len(ran) < n && idle < time.Minute; {
		if len(results) == 0 {
			s.Advance(grace / 4)
			idle += grace / 4
			do(store.Check{Lock: name})
		}
		result := results[0]
		results = results[1:]
		for _, wake := range result.Wakes {
			if strings.HasPrefix(wake.Job, "absent") {
				continue
			}
			delivery++
			id, terms := "d"+strconv.Itoa(delivery), store.Terms{Client: Client, Job: wake.Job, Liveness: liveness, Weight: 1, Limit: 1}
			if do(store.Acquire{Lock: name, ID: id, Terms: terms}).State == held {
				ran = append(ran, wake.Job)
				do(store.Release{Lock: name, ID: id})
			} else {
				do(store.Park{Lock: name, ID: id, Keep: time.Hour, Grace: grace, Job: wake.Job})
			}
		}
		if result.More {
			do(store.Check{Lock: name, WakeCursor: result.WakeCursor})
		}
	}
	return ran, idle
}

var absenceTests = map[string]func(s script){
	"absent jobs cost two graces, however many they are": func(s script) {
		s.acquire("a", held)
		s.park(series("absent", many)...)
		s.park("j")
		ran, idle := s.serve(1)
		s.same("ran", ran, "j")
		equal(s, "idle time", idle, 2*grace)
		s.line("@" + strings.Join(series("absent", many), " @"))
	},
	"absent jobs cost two graces, wherever they stand": func(s script) {
		s.acquire("a", held)
		for _, id := range series("j", 9) {
			s.park("absent-"+id, id)
		}
		ran, idle := s.serve(9)
		s.same("ran", ran, strings.Join(series("j", 9), " "))
		equal(s, "idle time", idle, 2*grace)
	},
	"a job that parked during the grace is not passed over with the absent": func(s script) {
		s.acquire("a", held)
		s.park("absent")
		s.release("a")
		s.Advance(second)
		s.park("j")
		s.acquire("b", waiting)
		s.Advance(second)
		s.renew("b", waiting)
		s.acquire("back", held, job("j"))
	},
	"one caller goes on with a wake of all, until it stops": func(s script) {
		s.acquire("a", held)
		s.park(series("j", many)...)
		s.release("a")
		s.Advance(grace)
		equal(s, "more", s.check().More, true)
		s.woke(s.check(), "")
		s.Advance(second - time.Microsecond)
		equal(s, "jobs left for another caller", len(s.check().Wakes), many-2-store.Batch)
	},
	"a live waiter behind many absent jobs waits two graces": func(s script) {
		s.acquire("a", held)
		s.park(series("j", many)...)
		s.acquire("b", waiting)
		s.release("a")
		for range 2 {
			s.holders("")
			s.Advance(grace)
			s.checkFully()
		}
		s.holders("b")
	},
	"a wake of all that found nobody is not repeated at once": func(s script) {
		jobs := series("j", many)
		s.acquire("a", held)
		s.park(jobs...)
		s.release("a")
		s.Advance(grace)
		s.same("first wake of all", s.checkFully(), strings.Join(jobs, " "))

		// The workers were only busy: every job comes, and all but the first park again.
		s.acquire("first", held, job("j1"))
		s.parkAgain(jobs[1:]...)
		s.release("first")
		s.Advance(grace)
		equal(s, "jobs in the second", len(s.checkFully()), 2+store.Batch)
	},
	"a wake of all that found a job may be repeated": func(s script) {
		s.acquire("a", held)
		s.park(series("absent", many)...)
		s.park("j")
		s.serve(1)

		s.acquire("a", held)
		s.park(series("absent-too", many)...)
		s.park("k")
		_, idle := s.serve(1)
		equal(s, "idle time", idle, 2*grace)
	},
	"a futile wake of all does not hide a job of another queue from the next": func(s script) {
		jobs := series("absent/q/", 3*store.Batch+9)
		s.acquire("a", held)
		s.park(jobs...)
		s.release("a")
		s.Advance(grace)
		s.checkFully()
		s.acquire("a", held, job(jobs[0]))
		s.parkAgain(jobs[1:]...)
		s.park("ns/other/j")
		_, idle := s.serve(1)
		equal(s, "idle time", idle, 3*grace)
	},
	"every job that was passed over is woken again in time": func(s script) {
		s.acquire("a", held)
		s.park(series("j", many)...)
		s.release("a")
		for range 2 {
			s.Advance(grace)
			s.checkFully()
		}
		s.Advance(grace)
		equal(s, "jobs woken again", len(s.checkFully()), many)
	},
	"a job that is gone has the next ones woken": func(s script) {
		s.acquire("a", held)
		s.park(series("j", 5)...)
		s.release("a")
		s.woke(s.expect(absent, store.Drop{Lock: name, Marker: "j1", Job: "j1"}), "j2 j3 j4")
	},
	"a job that returns with a higher limit has the next ones woken": func(s script) {
		s.acquire("a", held)
		s.park(series("j", 7)...)
		s.release("a")
		s.woke(s.acquire("back1", held, job("j1"), limit(3)), "j2 j3 j4")
		s.woke(s.acquire("back2", held, job("j2"), limit(3)), "j5 j6 j7")
		s.acquire("back3", held, job("j3"), limit(3))
	},
	"a job gives way only to one that still waits ahead of it": func(s script) {
		yield := func(id, to string, want store.State) { s.expect(want, store.Yield{Lock: name, ID: id, To: to}) }
		s.acquire("a", held)
		s.park("j")
		s.acquire("b", waiting)
		s.acquire("c", waiting)
		yield("b", "a", waiting)
		yield("b", "c", waiting)
		yield("b", "nobody", waiting)
		yield("b", "@j", store.Released)
		yield("c", "b", waiting)
		s.line("@j c")
	},
}
