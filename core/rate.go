package core

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// WithRate allows n grants of the lock in each span per, evenly spaced and across all
// processes. Alone it makes a mutex with a rate, and with [Shared] a pure rate limit.
// Waiters keep their order, and a [BusyError] says when to come back.
//
// A grant may follow a late one up to 20 ms sooner, so that delays do not lower the rate.
// Above ten a second, late grants catch up, and the rate holds for each span of a second.
//
// Give every request for the name the same rate: one without is neither held back nor
// counted. A changed rate applies at once.
func WithRate(n int, per time.Duration) Option {
	return func(o *options) { o.rate.n, o.rate.per, o.rate.set = n, per, true }
}

// WithBurst lets b grants under [WithRate] come at once after an idle time. The default is 1.
func WithBurst(b int) Option { return func(o *options) { o.rate.burst, o.rate.burstSet = b, true } }

type rateOption struct {
	n, burst      int
	per           time.Duration
	set, burstSet bool
}

func (r rateOption) check() error {
	switch {
	case !r.set && r.burstSet:
		return invalid("WithBurst needs WithRate")
	case !r.set:
		return nil
	case r.n < 1 || r.per <= 0 || r.per > maxDuration:
		return invalid("WithRate(%d, %v): a rate is at least 1 in a positive span of at most ten years", r.n, r.per)
	case r.per/time.Duration(r.n) < time.Microsecond:
		return invalid("WithRate(%d, %v): a rate is at most a million a second", r.n, r.per)
	case r.burstSet && (r.burst < 1 || r.burst > maxLimit || time.Duration(r.burst) > maxDuration/r.terms().Interval):
		return invalid("WithBurst(%d): a burst is from 1 to %d, and at most what the rate allows in ten years", r.burst, maxLimit)
	}
	return nil
}

// terms rounds the interval up to the store's microseconds, so that the rate is a bound.
func (r rateOption) terms() store.Rate {
	if !r.set {
		return store.Rate{}
	}
	interval := (r.per + time.Duration(r.n) - 1) / time.Duration(r.n)
	return store.Rate{Interval: (interval + time.Microsecond - 1).Truncate(time.Microsecond), Burst: max(r.burst, 1)}
}

// slower returns a rate that keeps to both a and b.
func slower(a, b rateOption) rateOption {
	if a.terms().Interval < b.terms().Interval {
		a, b = b, a
	}
	if b.set {
		a.burst = min(a.terms().Burst, b.terms().Burst)
	}
	return a
}
