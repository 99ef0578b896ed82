package simulation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// orderedFields are what a sequencer stores with a job.
type orderedFields struct {
	succeeded, begun, rescued, mustRun bool
	touches                            int
	runBy                              time.Time
}

var _ jobdriver.Sequencer = connection{}

func (s *system) listed(j *job) jobdriver.OrderedJob {
	listed := jobdriver.OrderedJob{
		Lock: j.lock.name, Queue: j.queue, ID: j.id, Type: j.lock.name, Position: int64(slices.Index(s.jobs, j)),
		State: j.state, At: j.at, Heartbeat: fmt.Sprint(j.version, ".", j.touches),
		HasFailed: j.failures > 0, Failures: j.failures, Rescued: j.rescued, LastAttempt: j.failures+1 >= j.attempts,
		Due: j.due, Delay: j.delay, RunBy: j.runBy, MustRun: j.mustRun,
	}
	if !slices.Contains(s.sequences[j.lock.name], j) {
		listed.State = jobdriver.Gone
	}
	return listed
}

func (s *system) leave(j *job) {
	name := j.lock.name
	s.sequences[name] = slices.DeleteFunc(s.sequences[name], func(other *job) bool { return other == j })
	if len(s.sequences[name]) == 0 {
		delete(s.sequences, name)
	}
}

// on calls f with the stored form of a listed job.
func (c connection) on(ctx context.Context, listed jobdriver.OrderedJob, f func(*job)) error {
	return c.call(ctx, func() { f(c.byID[listed.ID]) })
}

func (c connection) Join(ctx context.Context, listed jobdriver.OrderedJob) (succeeded bool, _ error) {
	err := c.on(ctx, listed, func(j *job) {
		succeeded = j.succeeded || j.state == jobdriver.Gone
		if !succeeded && !slices.Contains(c.sequences[listed.Lock], j) {
			c.sequences[listed.Lock] = append(c.sequences[listed.Lock], j)
		}
	})
	return succeeded, err
}

// JoinDue has nothing to do, since every job joins when it is enqueued.
func (connection) JoinDue(context.Context, string, []string) error { return nil }

func (c connection) List(
	ctx context.Context, name string, after *jobdriver.OrderedJob, n int,
) (jobs []jobdriver.OrderedJob, _ error) {
	err := c.call(ctx, func() {
		for _, j := range c.sequences[name] {
			if listed := c.listed(j); len(jobs) < n && (after == nil || listed.Position > after.Position) {
				jobs = append(jobs, listed)
			}
		}
	})
	return jobs, err
}

func (c connection) Refresh(ctx context.Context, listed jobdriver.OrderedJob) (jobdriver.OrderedJob, error) {
	err := c.on(ctx, listed, func(j *job) { listed = c.listed(j) })
	return listed, err
}

func (c connection) Heads(ctx context.Context, names []string) (heads []jobdriver.Head, _ error) {
	err := c.call(ctx, func() {
		for _, name := range names {
			if jobs := c.sequences[name]; len(jobs) > 0 {
				heads = append(heads, jobdriver.Head{First: c.listed(jobs[0]), Behind: len(jobs) - 1})
			}
		}
	})
	return heads, err
}

func (c connection) Names(ctx context.Context, after string, n int, _ bool) (names []string, _ error) {
	err := c.call(ctx, func() { names = slices.Sorted(maps.Keys(c.sequences)) })
	names = slices.DeleteFunc(names, func(name string) bool { return name <= after })
	return names[:min(n, len(names))], err
}

func (c connection) Running(ctx context.Context) (jobs []jobdriver.OrderedJob, _ error) {
	err := c.call(ctx, func() {
		for _, j := range c.jobs {
			if j.state == jobdriver.Running && c.listed(j).State == jobdriver.Running {
				jobs = append(jobs, c.listed(j))
			}
		}
	})
	return jobs, err
}

func (connection) Keys(_ context.Context, jobs []jobdriver.OrderedJob) (names []string, _ error) {
	for _, j := range jobs {
		names = append(names, j.Lock)
	}
	return names, nil
}

func (c connection) Begin(ctx context.Context, listed jobdriver.OrderedJob) error {
	return c.on(ctx, listed, func(j *job) { j.begun, j.runBy, j.mustRun = true, time.Time{}, false })
}

func (c connection) Touch(ctx context.Context, listed jobdriver.OrderedJob) error {
	return c.on(ctx, listed, func(j *job) { j.touches++ })
}

func (c connection) Succeed(ctx context.Context, listed jobdriver.OrderedJob) error {
	return c.on(ctx, listed, func(j *job) {
		j.succeeded = true
		c.leave(j)
	})
}

func (c connection) Halt(context.Context, jobdriver.OrderedJob) error {
	c.t.Error("a sequence was halted, which no job asks for")
	return nil
}

func (c connection) Move(context.Context, []jobdriver.OrderedJob, string) error {
	c.t.Error("jobs were moved, although no key changes")
	return nil
}

func (c connection) Remove(ctx context.Context, jobs []jobdriver.OrderedJob) error {
	return c.call(ctx, func() {
		for _, listed := range jobs {
			c.leave(c.byID[listed.ID])
		}
	})
}

func (c connection) Rescue(ctx context.Context, listed jobdriver.OrderedJob) (rescued bool, _ error) {
	err := c.on(ctx, listed, func(j *job) {
		now := c.listed(j)
		if rescued = now.State == jobdriver.Running && now.Heartbeat == listed.Heartbeat; !rescued {
			return
		}
		if now.LastAttempt && !j.begun {
			j.attempts++
		}
		c.fail(j, true, 0)
	})
	return rescued, err
}

func (c connection) Promise(ctx context.Context, listed jobdriver.OrderedJob) error {
	return c.on(ctx, listed, func(j *job) { j.runBy, j.mustRun = listed.RunBy, listed.MustRun })
}

func (c connection) Skip(ctx context.Context, jobs []jobdriver.OrderedJob) (skipped []jobdriver.OrderedJob, _ error) {
	err := c.call(ctx, func() {
		for _, listed := range jobs {
			if j := c.byID[listed.ID]; j.state != jobdriver.Running && !j.isFinished() {
				c.complete(j)
				c.leave(j)
				skipped = append(skipped, listed)
			}
		}
	})
	return skipped, err
}
