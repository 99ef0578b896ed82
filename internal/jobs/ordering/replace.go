package ordering

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/slicex"
)

// Under PolicyReplace, the process that runs a job looks for a later one that is due, and then cancels
// its own. No message asks for a cancellation, so none can arrive late and hit the newest job.

const (
	// replaceEvery is the pause between two looks. It leaves most of a second for a look and a slow one before it.
	replaceEvery = 200 * time.Millisecond
	// replaceRest is how many times as long as a slow look the next one waits, to spare the job system.
	replaceRest = 3
	// joinRest is the same for a read of the queues, which calls the key function for up to a thousand jobs.
	joinRest = 10
)

// ErrSuperseded is the cause of a job's context that is cancelled for a later job.
var ErrSuperseded = errors.New("qlock: the job is superseded by a later one")

// replaceable is a job whose handler is running.
type replaceable struct {
	sweeper
	cancel context.CancelCauseFunc
}

type replaceables struct {
	mu  sync.Mutex
	all map[*replaceable]struct{} // nil unless a look is under way or planned
	// joining is held for a read of the queues, and for the rest after it.
	joining sync.Mutex
}

// add reports whether the caller must plan a look.
func (r *replaceables) add(job *replaceable) (isFirst bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isFirst = r.all == nil; isFirst {
		r.all = map[*replaceable]struct{}{}
	}
	r.all[job] = struct{}{}
	return isFirst
}

func (r *replaceables) remove(job *replaceable) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.all, job)
}

// list is for a look. If it returns no job, the looks end.
func (r *replaceables) list() []*replaceable {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.all) == 0 {
		r.all = nil
	}
	return slices.Collect(maps.Keys(r.all))
}

// cancelOnceReplaced returns the context for the job's handler. stop must follow the handler.
func (t *turn) cancelOnceReplaced(ctx context.Context) (_ context.Context, stop func()) {
	if t.delivery.Policy != jobdriver.PolicyReplace || t.front[0].MustRun {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	o, job := t.orderer, &replaceable{t.sweeper(true), cancel}
	if o.replaceable.add(job) {
		o.session.Tasks().After(replaceEvery, o.lookForReplacements)
	}
	return ctx, func() {
		o.replaceable.remove(job)
		cancel(nil)
	}
}

// gaveWay reports whether a handler has failed after it was cancelled for a later job. One that asks for a
// pause or a put-back gets that first, and is skipped afterwards.
func (t *turn) gaveWay(ctx context.Context, err error) bool {
	_, pauses := errors.AsType[*parking.PauseError](err)
	_, isPutBack := errors.AsType[*jobdriver.PutBack](err)
	superseded := t.delivery.Policy == jobdriver.PolicyReplace && errors.Is(context.Cause(ctx), ErrSuperseded)
	return superseded && err != nil && !pauses && !isPutBack
}

func (o *Orderer) lookForReplacements() {
	jobs := o.replaceable.list()
	if len(jobs) == 0 || o.life().Err() != nil {
		return
	}
	if o.replaceable.joining.TryLock() {
		o.session.Tasks().Go(func() { o.joinDue(jobs) })
	}
	start := time.Now()
	var heads []jobdriver.Head
	// After a failure, which step logs, the jobs run on until the next look.
	_ = o.step(o.life(), func(ctx context.Context) (err error) {
		heads, err = o.sequencer.Heads(ctx, slicex.Map(jobs, func(job *replaceable) string { return job.Lock }))
		return err
	})
	behind := make(map[string]int, len(heads))
	for _, head := range heads {
		behind[head.First.Lock] = head.Behind
	}
	for _, job := range jobs {
		if behind[job.Lock] > 0 && o.isReplaced(job.sweeper) {
			o.replaceable.remove(job)
			job.cancel(ErrSuperseded)
		}
	}
	o.session.Tasks().After(max(replaceEvery, replaceRest*time.Since(start)), o.lookForReplacements)
}

// joinDue has the jobs of plain producers join the sequences of the running ones. It runs beside the looks, which a
// long queue must not hold up.
func (o *Orderer) joinDue(running []*replaceable) {
	start, byQueue := time.Now(), map[string][]string{}
	for _, job := range running {
		byQueue[job.Queue] = append(byQueue[job.Queue], job.Lock)
	}
	for queue, names := range byQueue {
		_ = o.step(o.life(), func(ctx context.Context) error { return o.sequencer.JoinDue(ctx, queue, names) })
	}
	o.session.Tasks().After(joinRest*time.Since(start), o.replaceable.joining.Unlock)
}

// isReplaced reports whether a running job gives way to one that is due. It then leaves that one the end of
// the maximum delay, which a crash would otherwise start anew.
func (o *Orderer) isReplaced(s sweeper) bool {
	jobs, err := o.listAll(o.life(), s.Lock)
	if err != nil {
		return false
	}
	now := time.Now()
	isEarly := func(job Job) bool { return job.Type == s.Type && dueAt(job, now).After(now) }
	successor, skipped := s.plan(slices.DeleteFunc(jobs, isEarly), now)
	successor.MustRun = false // a newer job may come before the handler has returned
	promise := func(ctx context.Context) error { return o.sequencer.Promise(ctx, successor) }
	return slices.ContainsFunc(skipped, s.is) && o.step(o.life(), promise) == nil
}
