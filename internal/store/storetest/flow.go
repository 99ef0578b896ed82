package storetest

import (
	"strconv"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const milli = time.Millisecond

func rate(interval time.Duration, burst int) term {
	return func(t *store.Terms) { t.Rate = store.Rate{Interval: interval, Burst: burst} }
}

// retryAfter returns when a reader with the rate could be granted, which must not be now.
func (s script) retryAfter(r term) time.Duration {
	s.t.Helper()
	return s.acquire("probe", store.Busy, reader, r, try).UntilTurn()
}

// standBy applies op for the job "j".
func (s script) standBy(op store.StandBy) store.Result {
	s.t.Helper()
	op.Lock, op.Keep, op.Grace = name, time.Hour, grace
	op.Job, op.Client, op.Weight, op.Limit = "j", Client, 1, 1
	return s.expect(store.Parked, op)
}

// sharedRate is a pure rate limit.
func sharedRate(interval time.Duration, burst int) term {
	return func(t *store.Terms) { t.Limit, t.Rate = 0, store.Rate{Interval: interval, Burst: burst} }
}

var flowTests = map[string]func(s script){
	"a woken job starts ahead of one that shares its burst": func(s script) {
		rated := sharedRate(second, 2)
		s.acquire("a", held)
		s.parkWith(rated, "j1", "j2", "j3")
		s.woke(s.release("a"), "j1 j2")
		s.acquire("second", held, job("j2"), rated)
		s.acquire("first", held, job("j1"), rated)
	},
	"under a slow rate, a woken job takes no time from a late one": func(s script) {
		const interval = 100 * time.Millisecond
		rated := sharedRate(interval, 1)
		s.acquire("a", held, rated)
		s.parkWith(rated, "j1", "j2")
		s.Advance(2 * interval)
		s.woke(s.check(), "j1 j2")
		s.acquire("second", waiting, job("j2"), rated)
	},
	"under a fast rate, a woken job passes a late one once its own time has come": func(s script) {
		const interval = 10 * time.Millisecond
		rated := sharedRate(interval, 1)
		s.acquire("a", held, rated)
		s.parkWith(rated, "j1", "j2", "j3")
		s.Advance(3 * interval)
		s.woke(s.check(), "j1 j2 j3")
		s.Advance(store.CatchUp) // the schedule has forgotten the times that went unused
		s.acquire("second", held, job("j2"), rated)
		s.acquire("third", waiting, job("j3"), rated)
	},
	"an overdue rate wakes only as many jobs as can start beside each other": func(s script) {
		const awake = 1 + 4*store.Batch
		rated, jobs := sharedRate(100*time.Microsecond, 1), series("j", awake+1)
		s.acquire("a", held, rated)
		s.parkWith(rated, jobs...)
		s.Advance(store.CatchUp / 2)
		var woken []store.Wake
		for range 6 {
			woken = append(woken, s.check().Wakes...)
		}
		equal(s, "woken", len(woken), awake)
		s.acquire("last", held, job(jobs[awake-1]), rated)
		s.woke(s.acquire("first", held, job(jobs[0]), rated), jobs[awake])
	},
	"a job that stands by fills the line for jobs alone": func(s script) {
		s.acquire("holder", held)
		s.standBy(store.StandBy{Marker: "m", Elsewhere: true})
		s.acquire("job", store.Full, job("k"), room(1))
		s.acquire("caller", waiting, room(1))
		s.acquire("next", store.Full, room(1))
	},
	"a rate allows its burst, then spaces the line in order, and outlives a release": func(s script) {
		r := rate(second, 2)
		s.acquire("a", held, reader, r)
		s.acquire("b", held, reader, r)
		s.release("a")
		s.release("b")
		equal(s, "retry after", s.retryAfter(r), second)
		equal(s, "check of c", s.acquire("c", waiting, reader, r).Check, s.Now().Add(second))
		equal(s, "turn of d", s.acquire("d", waiting, reader, r).UntilTurn(), 2*second)
		s.Advance(second - time.Microsecond)
		s.renew("c", waiting)
		s.Advance(time.Microsecond)
		s.renew("d", waiting)
		s.holders("c")
	},
	"a late grant under a slow rate delays the next": func(s script) {
		r := rate(100*milli, 1)
		for i, want := range []store.State{held, waiting, waiting, waiting} {
			s.acquire("n"+strconv.Itoa(i), want, reader, r)
		}
		s.Advance(100*milli + store.Jitter)
		equal(s, "after jitter", s.renew("n2", waiting).UntilTurn(), 100*milli-store.Jitter)
		s.Advance(250 * milli)
		equal(s, "after a delay", s.renew("n3", waiting).UntilTurn(), 100*milli-store.Jitter)
	},
	"grants under a fast rate catch up, but no second has too many": func(s script) {
		const perSecond = 50
		r := rate(second/perSecond, 1)
		s.acquire("first", held, reader, r)
		n := s.crowd(waiting, reader, r)
		s.Advance(190 * milli)
		equal(s, "caught up", s.check().Census.Holders, 10)
		for step := 0; s.check().Census.Holders <= n; step++ {
			s.Advance([]time.Duration{5 * milli, 30 * milli, 5 * milli, 5 * milli}[step%4])
		}
		grants := s.Do(store.Inspect{Lock: name, Count: 1 + n}).Entries
		for i := perSecond; i < len(grants); i++ {
			if span := grants[i].Grant.At.Sub(grants[i-perSecond].Grant.At); span < second-store.Jitter {
				s.t.Fatalf("%d grants came within %v", perSecond+1, span)
			}
		}
	},
	"a faster rate applies at once": func(s script) {
		for i := range 100 {
			s.acquire("n"+strconv.Itoa(i), held, reader, rate(36*second, 100))
		}
		equal(s, "at the same rate", s.retryAfter(rate(36*second, 100)), 36*second)
		equal(s, "at ten times the rate", s.retryAfter(rate(3600*milli, 100)), 3600*milli)
		equal(s, "with a smaller burst", s.retryAfter(rate(36*second, 1)), 36*second)
		s.Advance(3600 * milli)
		s.acquire("a", held, reader, rate(3600*milli, 100))
		equal(s, "after a grant at that rate", s.retryAfter(rate(3600*milli, 100)), 3600*milli)
	},
	"a slower rate does not start with a new burst": func(s script) {
		for i := range 100 {
			s.acquire("n"+strconv.Itoa(i), held, reader, rate(3600*milli, 100))
		}
		equal(s, "retry after", s.retryAfter(rate(36*second, 100)), 36*second)
	},
	"clearing a lock resets its schedule": func(s script) {
		r := rate(time.Hour, 1)
		s.acquire("a", held, r)
		s.release("a")
		s.Do(store.Evict{Lock: name, ID: "unlock"})
		equal(s, "after an unlock", s.retryAfter(r), time.Hour)
		s.Do(store.Evict{Lock: name, ID: "clear", Waiters: true})
		s.acquire("b", held, r)
	},
	"a newcomer does not use a time that passed before it came": func(s script) {
		r := rate(10*milli, 1)
		s.acquire("a", held, reader, r)
		s.Advance(100 * milli)
		s.acquire("b", held, reader, r)
		equal(s, "retry after", s.retryAfter(r), 10*milli)
	},
	"the grants that a slow holder has prevented are not made up for": func(s script) {
		r := rate(10*milli, 1)
		s.acquire("a", held, r)
		s.acquire("b", waiting, r)
		s.acquire("c", waiting, r)
		s.Advance(100 * milli)
		s.release("a")
		s.release("b")
		equal(s, "turn of c", s.renew("c", waiting).UntilTurn(), 10*milli)
	},
	"a job is woken only when its time is near": func(s script) {
		r := rate(second, 1)
		s.acquire("a", held, r)
		s.acquire("j", waiting, r, job("j"))
		s.expect(store.Parked, store.Park{Lock: name, ID: "j", Job: "j", Keep: time.Hour, Grace: grace})
		released := s.Do(store.Release{Lock: name, ID: "a", WakeAhead: 3})
		s.woke(released, "")
		equal(s, "upcoming", released.Upcoming, store.Upcoming{Job: "j", At: s.Now().Add(second)})
		s.Advance(900 * milli)
		s.woke(s.Do(store.Check{Lock: name, WakeAhead: 3, Lead: 99 * milli}), "")
		s.woke(s.Do(store.Check{Lock: name, WakeAhead: 3, Lead: 100 * milli}), "j")
	},
	"a pause stops every grant, and lifting it leaves the rate alone": func(s script) {
		r := rate(3*second, 1)
		s.acquire("a", held, r)
		s.Do(store.Pause{Lock: name, For: time.Minute})
		s.Do(store.Pause{Lock: name, For: second, AtLeast: true})
		s.renew("a", held)
		s.release("a")
		status := s.acquire("b", waiting)
		equal(s, "paused", status.Paused, true)
		equal(s, "turn of b", status.UntilTurn(), time.Minute)
		s.Do(store.Pause{Lock: name})
		s.told("b:h")
		s.release("b")
		equal(s, "retry after", s.retryAfter(r), 3*second)
	},
	"a job that stands by keeps its rank and holds nobody up": func(s script) {
		s.acquire("a", held)
		place := s.acquire("j1", waiting, job("j")).Place
		s.acquire("b", waiting)
		s.acquire("c", waiting)
		s.release("a")
		s.standBy(store.StandBy{ID: "j1", Place: place, Marker: "m", Elsewhere: true})
		s.woke(s.release("j1"), "")
		s.holders("b")
		equal(s, "missed", s.acquire("j2", waiting, job("j")).Missed, false)
		s.line("j2 c")
	},
	"a job that passes up its turn frees the lock, and has missed one": func(s script) {
		s.acquire("a", held)
		s.park("j")
		s.acquire("b", waiting)
		s.woke(s.release("a"), "j")
		s.standBy(store.StandBy{Marker: "m", Elsewhere: true})
		s.holders("b")
		equal(s, "missed", s.acquire("j2", waiting, job("j")).Missed, true)
	},
	"a claim holds the line up, and its job is woken when it ends": func(s script) {
		s.woke(s.standBy(store.StandBy{Marker: "m", Claim: second}), "")
		s.acquire("b", waiting)
		s.Advance(second)
		s.woke(s.check(), "j")
		s.woke(s.standBy(store.StandBy{Marker: "m", Claim: second}), "")
		equal(s, "missed", s.acquire("j2", held, job("j")).Missed, true)
	},
	"a refund gives back no more than later grants allow": func(s script) {
		r := rate(second, 2)
		s.acquire("j1", held, reader, r, job("j"))
		s.Advance(100 * milli)
		s.acquire("b", held, reader, r)
		equal(s, "retry after", s.retryAfter(r), 900*milli)
		for range 2 { // the second is a replay
			s.Do(store.Release{Lock: name, ID: "j1", Unused: true})
		}
		s.acquire("c", held, reader, r)
		equal(s, "retry after", s.retryAfter(r), second)
	},
}
