package ordering

import (
	"context"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// soloTime is how long a job that started with none behind it is assumed to stay alone.
const soloTime = 50 * time.Millisecond

// advance makes a sequence move if it can, and returns its front. It removes the
// first jobs while they are over, and then wakes the next or marks it as halted.
// Any process may call it at any time.
func (o *Orderer) advance(ctx context.Context, name string) ([]Job, error) {
	sequencer, halts := o.sequencer, false
	defer func() {
		if halts { // one has begun or ended
			o.publishLater(name)
		}
	}()
	for n := frontSize; ; {
		front, err := sequencer.List(ctx, name, nil, n)
		if err != nil || len(front) == 0 {
			return nil, err
		}
		over := front
		if i := slices.IndexFunc(front, func(job Job) bool { return !isOver(job) }); i >= 0 {
			over = front[:i]
		}
		switch first := front[0]; {
		case len(over) > 0:
			halts = halts || first.Halted
			if err := sequencer.Remove(ctx, over); err != nil {
				return nil, err
			}
			if len(over) == n {
				n = batchSize
			}
			continue
		case beginsHalt(first):
			halts, err = true, sequencer.Halt(ctx, first)
		case first.State == jobdriver.Deferred:
			o.parker.Wake(o.place(first))
		}
		return front[:min(len(front), frontSize)], err
	}
}

// Advance is advance as a step of its own.
func (o *Orderer) Advance(ctx context.Context, name string) {
	_ = o.step(ctx, func(ctx context.Context) error {
		_, err := o.advance(ctx, name)
		return err
	})
}

// handOver starts the job after t's, which is finished. signalled has been told already that it is first.
func (t *turn) handOver(signalled Job) {
	o, finished := t.orderer, t.front[0]
	name := finished.Lock
	// Close waits for this, and must not cancel it.
	_ = o.step(context.Background(), func(ctx context.Context) error {
		front, err := o.advance(ctx, name)
		if len(front) > 0 {
			if first := front[0]; first.State == jobdriver.Running && o.identify(first) != o.identify(signalled) {
				o.signal(first)
			}
			o.paces.Note(name, t.took)
			o.wakeAhead(front, t.pacer.WakeAhead(o.paces.Get(name), 1))
			o.sweepSleeping(ctx, front)
		}
		// The name may have a summary, which is now out of date.
		if len(front) == 1 || finished.HasFailed || finished.Halted {
			o.publishLater(name)
		}
		return err
	})
}

// work calls the first job's function, and wakes the next job in time if that takes long.
func (t *turn) work(fn func() error) error {
	o, front, name := t.orderer, t.front, t.job.Lock
	if len(front) == 1 {
		// Most such jobs end before another comes, and are spared the write.
		defer o.session.Tasks().After(soloTime, func() { o.checkSoon(name) })()
		return fn()
	}
	o.checkSoon(name)
	t.pacer.AddHot(1)
	defer t.pacer.AddHot(-1)
	if after, ok := t.pacer.EarlyWake(o.paces.Get(name)); ok {
		defer o.session.Tasks().After(after, func() { o.wakeAhead(front, t.pacer.WakeAhead(t.pacer.Lead, 1)) })()
	}
	return fn()
}

// wakeAhead wakes up to n of the jobs behind the first.
func (o *Orderer) wakeAhead(front []Job, n int) {
	for i, job := range front[:min(1+n, len(front))] {
		switch {
		case job.State == jobdriver.Scheduled, job.State == jobdriver.Failed, job.At.After(time.Now()), i > 0 && job.LastAttempt:
			return // those behind it would only be deferred again
		case i > 0 && job.State == jobdriver.Deferred:
			o.parker.Wake(o.place(job))
		}
	}
}
