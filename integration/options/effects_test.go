package options

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Each function here reports whether an option has had its effect. Where a request has to wait,
// the lock is paused and not held, since PolicySkip would skip a job for a holder.

const (
	// ttl leaves a busy machine time to start the work.
	ttl = time.Second
	// patience leaves it time to park a job.
	patience = 1500 * time.Millisecond
	// httpWait is the HTTP middleware's own bound on a wait.
	httpWait    = 10 * time.Second
	furtherLock = "further"
)

var (
	hourly = core.WithRate(1, time.Hour)
	label  = map[string]string{"team": "billing"}
)

func endsTheContext(c *cell) bool {
	ctx := c.running(c.request(c.lock))
	testserver.Receive(c, ctx.Done())
	return errors.Is(context.Cause(ctx), core.ErrExpired)
}

// A request whose wait has begun anew has a later place in the line.
func givesUp(c *cell) bool {
	c.pause(c.lock, time.Hour)
	start, r := time.Now(), c.request(c.lock)
	joined := map[time.Time]bool{}
	var err error
	c.await("the request ends, or joins the line again", func() (ended bool) {
		for _, waiter := range c.list(c.rival.Line(c.Context(), c.lock)) {
			joined[waiter.Since] = true
		}
		ended, err = r.ended()
		return ended || len(joined) > 1
	})
	// A job's record and an HTTP reply have only the text of the error.
	return err != nil && strings.Contains(err.Error(), "is busy") && time.Since(start) < httpWait
}

// A job is put back and not failed, so the event is what all entry points have in common.
func findsTheLineFull(c *cell) bool {
	c.pause(c.lock, time.Hour)
	r := c.request(c.lock)
	full := func(e core.Event) bool { return e.Kind == core.EventGaveUp && errors.Is(e.Err, core.ErrQueueFull) }
	// A job that may be coalesced is in line for a moment, to see whom it can give way to.
	c.await("the request is turned away, and not in line", func() bool { return c.heard(full) && !c.inspect(c.lock).Queued() })
	return !r.hasStarted()
}

// The rival comes later, since PolicySkip would skip a job for it, and would pass a priority of 0.
func goesFirst(c *cell) bool {
	c.pause(c.lock, time.Hour)
	r := c.request(c.lock)
	if c.startsNow(r, 0) {
		c.Fatal("the work ran under a paused lock")
	}
	rival := locktest.Wait(c, c.rival, c.lock, core.WithPriority(1))
	c.pause(c.lock, 0)
	c.await("one of the two is served", func() bool { return r.hasStarted() || len(rival) > 0 })
	return r.hasStarted()
}

// One trial in waiters+1 leaves the request last by chance, and so all of them one time in 10⁹.
func passesEarlierWaiters(c *cell) bool {
	const waiters, trials = 7, 10
	for trial := range trials {
		name := fmt.Sprint(c.lock, "/", trial)
		c.pause(name, time.Hour)
		for range waiters {
			locktest.Wait(c, c.rival, name, core.WithRandomOrder(), core.WithMetadata(label))
		}
		c.startsNow(c.request(name), waiters)
		line := c.list(c.rival.Line(c.Context(), name))
		if len(line) == waiters { // it has ended without a place
			return false
		}
		if maps.Equal(line[waiters].Metadata, label) {
			return true
		}
	}
	return false
}

func runsBeside(holder core.Option) func(*cell) bool {
	return func(c *cell) bool {
		locktest.Hold(c, c.rival, c.lock, holder)
		return c.startsNow(c.request(c.lock), 0)
	}
}

func leavesOneOfThree(c *cell) bool {
	c.running(c.request(c.lock))
	for left := 0; ; left++ {
		_, err := c.rival.TryAcquire(c.Context(), c.lock, core.WithLimit(3))
		if errors.Is(err, core.ErrBusy) || left == 3 {
			return left == 1
		}
		expect.OK(c, err)
	}
}

// runsAtOnce checks that n requests in a row run, and that the rate holds back the next.
func runsAtOnce(n int) func(*cell) bool {
	return func(c *cell) bool {
		for range n {
			r := c.request(c.lock)
			if !c.startsNow(r, 0) {
				return false
			}
			expect.OK(c, c.result(r))
			locktest.AwaitHolders(c, c.rival, c.lock, 0)
		}
		return !c.startsNow(c.request(c.lock), 0) && c.inspect(c.lock).NextGrant > 0
	}
}

func holdsTheFurtherLock(c *cell) bool { return c.alsoHolds(furtherLock) }

func holdsTheAlias(c *cell) bool { return c.alsoHolds(c.alias()) }

func (c *cell) alias() string { return c.lock + " spelt otherwise" }

// Cells may share the lock, so the token tells this one's hold from the others.
func (c *cell) alsoHolds(lock string) bool {
	lease, _ := core.FromContext(c.running(c.request(c.lock)))
	token := lease.TokenFor(lock)
	holders := c.list(c.rival.Holders(c.Context(), lock))
	return slices.ContainsFunc(holders, func(holder core.Request) bool { return holder.Token == token })
}

func reenters(c *cell) bool {
	c.outer = func(ctx context.Context, inner work) error { return c.locks.Do(ctx, c.lock, inner) }
	r := c.request(c.lock)
	return c.startsNow(r, 0) && c.inspect(c.lock).Holder.Reentries == 1 && c.result(r) == nil
}

func showsInTheListing(c *cell) bool {
	c.running(c.request(c.lock))
	return maps.Equal(c.inspect(c.lock).Holder.Metadata, label)
}

func lacksTheDefaults(c *cell) bool {
	plain := locktest.Hold(c, c.locks, c.lock+"/plain")
	if !maps.Equal(c.inspect(plain.Name()).Holder.Metadata, label) {
		c.Fatal("a plain request lacks the defaults too")
	}
	return !showsInTheListing(c)
}

func isObserved(c *cell) bool {
	acquired := func(e core.Event) bool { return e.Kind == core.EventAcquired }
	if locktest.Hold(c, c.locks, c.lock+"/plain"); c.heard(acquired) {
		c.Fatal("a plain request is observed too")
	}
	c.running(c.request(c.lock))
	return c.heard(acquired)
}

func runsUnlocked(c *cell) bool {
	r := c.request(c.lock)
	_, locked := core.FromContext(c.running(r))
	return !locked && c.result(r) == nil
}
