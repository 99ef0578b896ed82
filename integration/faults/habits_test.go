package faults

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
)

// habits are the ways in which each worker uses locks, all at once.
var habits = []struct {
	callers int
	act     func(*caller)
}{
	{2, (*caller).mutex},
	{2, (*caller).semaphore},
	{2, (*caller).readOrWrite},
	{3, (*caller).passBy},
	{1, (*caller).keepToRate},
	{2, (*caller).overstay},
	{1, (*caller).writeFenced},
	{tenures, (*caller).cling},
}

const (
	// tenures is how many locks the clinging callers share.
	tenures = 8
	// patience bounds an ordinary wait.
	patience = 3 * liveness
	// overrun is how long a call may go on after its context has ended.
	overrun = liveness / 2
)

// busyLocks always have a worker that wants them.
var busyLocks = []string{"mutex:0", "mutex:1", "semaphore:0", "readers:0", "fenced:0"}

// caller is one goroutine of a worker.
type caller struct {
	*worker
	*rand.Rand
	index int
}

func (c *caller) upTo(d time.Duration) time.Duration { return time.Duration(c.Int64N(int64(d))) }

func (c *caller) briefly(t *tenancy) { t.stay(c.upTo(2 * time.Millisecond)) }

func (c *caller) mutex() {
	wait := patience
	if c.IntN(10) == 0 {
		wait = c.upTo(5 * time.Millisecond) // races the cancellation with the grant
	}
	c.use("mutex:"+strconv.Itoa(c.index), 1, wait, c.briefly)
}

func (c *caller) semaphore() {
	weight := 1 + c.IntN(2)
	c.use("semaphore:0", weight, patience, c.briefly, core.WithLimit(permits), core.WithWeight(weight))
}

func (c *caller) readOrWrite() {
	if c.IntN(4) == 0 {
		c.use("readers:0", readers, patience, c.briefly)
	} else {
		c.use("readers:0", 1, patience, c.briefly, core.Shared())
	}
}

// passBy takes locks that are mostly free, which Redis stores in another form.
func (c *caller) passBy() {
	c.use(c.sparseLock(), 1, patience, func(t *tenancy) { t.stay(c.upTo(8 * time.Millisecond)) }, core.WithWait(0))
}

// sparseLock picks from two cluster slots, so that a migration meets many at once.
func (c *caller) sparseLock() string { return fmt.Sprintf("sparse:{%d}%d", c.IntN(2), c.IntN(24)) }

// overstay lets its TTL run out, and releases when another may have the lock.
func (c *caller) overstay() {
	c.use(c.sparseLock(), 1, patience, func(t *tenancy) {
		t.stay(liveness)
		time.Sleep(100 * time.Millisecond)
	}, core.WithTTL(20*time.Millisecond), core.WithWait(0))
}

func tenureLocks() (names []string) {
	for i := range tenures {
		names = append(names, "tenure:"+strconv.Itoa(i))
	}
	return names
}

// cling holds on whenever Redis is in trouble, so that faults meet leases that
// have to be ended from outside.
func (c *caller) cling() {
	name := tenureLocks()[c.index]
	c.use(name, 1, patience, func(t *tenancy) {
		t.stay(150 * time.Millisecond)
		ctx, cancel := context.WithTimeout(t.lease.Context(), 100*time.Millisecond)
		defer cancel()
		if info, err := c.locks.Inspect(ctx, name); err != nil || !info.Locked || info.Holder.Token != t.Token {
			t.stay(2 * liveness)
		}
	})
}

// tenancy is a hold in progress.
type tenancy struct {
	hold
	pulse *pulse
	lease *core.Lease
	place string // the id of its latest request
}

type tenancyKey struct{}

// observe notes when a request was in line, unless it lost that place.
func observe(ctx context.Context, e core.Event) {
	t, ok := ctx.Value(tenancyKey{}).(*tenancy)
	switch {
	case ok && e.Kind == core.EventQueued:
		t.Queued, t.place = now(), e.RequestID
	case ok && e.Kind == core.EventAcquired && e.RequestID != t.place:
		t.Queued, t.place = 0, e.RequestID
	}
}

// look reports whether the lease is alive, and records that.
func (t *tenancy) look() bool {
	at := now()
	alive := t.lease.Context().Err() == nil
	if alive && t.pulse.steady(at) {
		if t.Last = at; t.First == 0 {
			t.First = at
		}
	}
	return alive
}

// stay watches the lease for d, or until it ends.
func (t *tenancy) stay(d time.Duration) {
	for end := time.Now().Add(d); t.look() && time.Now().Before(end); {
		time.Sleep(min(time.Until(end), 5*time.Millisecond))
	}
}

// occupy runs body under lease.
func (t *tenancy) occupy(lease *core.Lease, body func(*tenancy)) {
	t.lease, t.Token = lease, lease.Token()
	t.look()
	body(t)
	if !t.look() {
		cause := context.Cause(lease.Context())
		t.Expired = strings.Contains(cause.Error(), "could not be renewed")
		if errors.Is(cause, core.ErrLost) && !t.Expired {
			t.Revoked = now()
		}
	}
	t.Ended = now()
}

func (c *caller) use(name string, weight int, wait time.Duration, body func(*tenancy), opts ...core.Option) {
	t := &tenancy{hold: hold{Worker: c.Worker, Lock: name, Weight: weight, Called: now()}, pulse: &c.pulse}
	var lease *core.Lease
	err := c.bounded("Acquire", wait, func(ctx context.Context) (err error) {
		lease, err = c.locks.Acquire(context.WithValue(ctx, tenancyKey{}, t), name, opts...)
		return err
	})
	if err != nil {
		c.report(report{Refused: &refusal{name, err.Error()}})
		time.Sleep(c.upTo(20 * time.Millisecond))
		return
	}
	t.occupy(lease, body)
	alive := lease.Context().Err() == nil
	if t.Expired {
		time.Sleep(liveness / 5) // so that Redis passes the lock on by its own clock
	}
	err = c.bounded("Release", liveness/5, lease.Release)
	if alive && errors.Is(err, core.ErrLost) {
		t.Revoked = now()
	}
	// After a new connection the request may have been sent twice.
	if err == nil && instant(c.dialled.Load()) > t.Called && c.listed(name, t.place) {
		t.Lingered = now()
	}
	c.report(report{Hold: &t.hold})
	time.Sleep(c.upTo(2 * time.Millisecond))
}

// listed reports whether Redis shows the request id in the lock name.
func (c *caller) listed(name, id string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), liveness/5)
	defer cancel()
	for _, listing := range []iter.Seq2[core.Request, error]{c.locks.Line(ctx, name), c.locks.Holders(ctx, name)} {
		for request, err := range listing {
			if err == nil && request.ID == id {
				return true
			}
		}
	}
	return false
}

// bounded makes a call that must return in time, and fail only in known ways.
func (c *caller) bounded(what string, limit time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	start := c.pulse.running()
	err := call(ctx)
	if took := c.pulse.running().sub(start); took > limit+overrun {
		c.report(report{Violation: fmt.Sprintf("bounded calls: %s with a deadline of %v took %v", what, limit, took)})
	}
	for _, known := range []error{nil, core.ErrBusy, core.ErrUnavailable, core.ErrRefused, core.ErrLost, core.ErrExpired, context.DeadlineExceeded} {
		if errors.Is(err, known) && !errors.Is(err, core.ErrUnreadable) {
			return err
		}
	}
	c.report(report{Violation: fmt.Sprintf("errors: %s: %v", what, err)})
	return err
}
