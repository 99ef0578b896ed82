package report

import (
	"context"
	"iter"
	"slices"

	"github.com/queuedlock/qlock/core"
)

// Place is where a job stands in a lock.
type Place struct {
	Job Job `json:"job"`
	// Request is nil for an ordered job that has not asked for the lock yet.
	Request *Request `json:"request,omitempty"`
	// Behind is the first of the ordered jobs, if that is another.
	Behind *Job `json:"behind,omitempty"`
}

// Brief says it in a few words.
func (p Place) Brief() string {
	switch job := "job " + p.Job.String(); {
	case p.Behind != nil:
		return job + " waits for job " + p.Behind.String() + ", the first of the ordered jobs"
	case p.Request == nil:
		return job + " is the first of the ordered jobs"
	case p.Request.State == core.StateHeld:
		return job + " holds the lock"
	case p.Request.WaitsFor != "":
		return job + " is number " + Number(p.Request.Position) + " in line, and waits for " + Text(p.Request.WaitsFor)
	default:
		return job + " is number " + Number(p.Request.Position) + " in line"
	}
}

// WithJobs sets Jobs in each of all to the places of the wanted jobs. It reads every
// request of those locks. wanted is called from several goroutines.
func WithJobs(ctx context.Context, locks *core.Client, all iter.Seq2[Lock, error], wanted func(Job) bool) iter.Seq2[Lock, error] {
	return inBatches(all, func(lock Lock) (Lock, error) {
		add := func(job Job, r *Request) {
			if wanted(job) && !slices.ContainsFunc(lock.Jobs, func(p Place) bool { return p.Job == job }) {
				lock.Jobs = append(lock.Jobs, Place{Job: job, Request: r})
			}
		}
		if lock.InLine() > 0 || lock.Holding > 1 {
			for r, err := range requests(ctx, locks, lock.Name) {
				if err != nil && !IsUnreadable(err) {
					return Lock{}, err
				}
				if r.Job != nil {
					add(*r.Job, &r)
				}
			}
		} else if lock.Holder != nil && lock.Holder.Job != nil {
			add(*lock.Holder.Job, lock.Holder)
		}
		for _, s := range lock.Sequences {
			add(s.First, nil)
		}
		return lock, nil
	})
}

// findRequest returns the request of the job id in the lock name, or nil.
func findRequest(ctx context.Context, locks *core.Client, name, id string) (*Request, error) {
	for r, err := range requests(ctx, locks, name) {
		if err != nil {
			return nil, err
		}
		if r.Job != nil && r.Job.Is(id) {
			return &r, nil
		}
	}
	return nil, nil
}

// FindHolder returns the lock name as if it had only one holder, whose token is from
// first to last. If there is none, Holder is nil.
func FindHolder(ctx context.Context, locks *core.Client, name string, first, last int64) (Lock, error) {
	lock, err := Read(ctx, locks, name)
	if err != nil {
		return Lock{}, err
	}
	for r, err := range locks.Holders(ctx, name) {
		if err != nil {
			return Lock{}, err
		}
		if first <= r.Token && r.Token <= last {
			lock.Holding, lock.Holder = 1, new(newRequest(r))
			lock.Counted = core.Selection{FirstToken: r.Token, LastToken: r.Token}
			return lock, nil
		}
	}
	return Lock{}, nil
}

// requests yields the line and then the holders. In that order, a request that is
// granted meanwhile is not missed.
func requests(ctx context.Context, locks *core.Client, name string) iter.Seq2[Request, error] {
	return func(yield func(Request, error) bool) {
		for _, all := range []iter.Seq2[core.Request, error]{locks.Line(ctx, name), locks.Holders(ctx, name)} {
			for r, err := range all {
				if !yield(newRequest(r), err) || err != nil {
					return
				}
			}
		}
	}
}
