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
	sequencer, halts := o.config.Sequencer, false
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
			o.config.Parker.Wake(o.place(first))
		}
		return front[:min(len(front), frontSize)], err
	}
}

// handOver starts the job after one that is finished, and ran for took. signalled has been
// told already that it is first.
func (o *Orderer) handOver(finished Job, took time.Duration, signalled Job) {
	name := finished.Lock
	// Close waits for this, and must not cancel it.
	_ = o.step(context.Background(), func(ctx context.Context) error {
		front, err := o.advance(ctx, name)
		if len(front) > 0 {
			if first := front[0]; first.State == jobdriver.Running && o.identify(first) != o.identify(signalled) {
				o.signal(first)
			}
			o.paces.set(name, took)
			o.wakeAhead(front, took)
			o.sweepSleeping(ctx, front)
		}
		// The name may have a summary, which is now out of date.
		if len(front) == 1 || finished.HasFailed || finished.Halted {
			o.publishLater(name)
		}
		return err
	})
}

// work calls the first job's function. If that takes longer than the lead, a wake at
// its end would leave the name idle for a delivery, so a timer wakes the next job.
func (o *Orderer) work(front []Job, fn func() error) error {
	slots, name, lead := o.config.Parker.Slots(), front[0].Lock, o.config.Lead
	if len(front) == 1 {
		// Most such jobs end before another comes, and are spared the write.
		defer o.config.Session.Tasks().After(soloTime, func() { o.checkSoon(name) })()
		return fn()
	}
	o.checkSoon(name)
	slots.AddHot(1)
	defer slots.AddHot(-1)
	if pace := o.paces.get(name); pace > lead && lead > 0 {
		defer o.config.Session.Tasks().After(pace-lead, func() { o.wakeAhead(front, lead) })()
	}
	return fn()
}

// wakeAhead wakes enough of the jobs behind the first to cover the lead, if their
// turns come every pace.
func (o *Orderer) wakeAhead(front []Job, pace time.Duration) {
	n := o.config.Parker.Slots().WakeAhead(o.config.Lead, pace)
	for i, job := range front[:min(1+n, len(front))] {
		switch {
		case job.State == jobdriver.Scheduled, job.State == jobdriver.Failed, job.At.After(time.Now()), i > 0 && job.LastAttempt:
			return // those behind it would only be deferred again
		case i > 0 && job.State == jobdriver.Deferred:
			o.config.Parker.Wake(o.place(job))
		}
	}
}
