package ordering

import (
	"context"
	"slices"
)

// skip finishes the first job unrun if it is to give way to a later one, and reports
// whether it did. After a failure the job runs, since a run too many does less harm
// than none.
//
// A later job that its system shows as running mostly waits for its turn. But it may
// be at work, if it was committed before this one, and only the lock rules that out.
func (t *turn) skip(ctx context.Context, front []Job, holdsLock bool) bool {
	if !t.delivery.Latest {
		return false
	}
	supersedes := func(job Job) bool {
		toCome := job.State != Gone && job.State != Failed && !job.HasFailed
		return job.Type == t.delivery.Type && toCome && (holdsLock || job.State != Running)
	}
	found, more := slices.ContainsFunc(front[1:], supersedes), len(front) >= frontSize
	for page := front; !found && more; {
		err := t.orderer.step(ctx, func(ctx context.Context) (err error) {
			page, err = t.orderer.config.Sequencer.List(ctx, t.delivery.Lock, &page[len(page)-1], batchSize)
			return err
		})
		found, more = slices.ContainsFunc(page, supersedes), err == nil && len(page) == batchSize
	}
	if found {
		t.succeed(ctx, front[0])
	}
	return found
}
