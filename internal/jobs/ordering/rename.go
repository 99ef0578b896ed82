package ordering

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// After a deploy the key function may give other names than those under which jobs are stored.
// A new job would then be first under the new name, while older ones wait under the old. So before
// its first job a process asks the key function about the first job of every sequence, and a
// delivery moves the jobs that belong ahead of it.

// maxScanWait is how long that scan may hold jobs up. A scan that takes longer, as it does
// with some hundred thousand names, goes on while jobs run.
const maxScanWait = 10 * time.Second

var (
	errScanning    = errors.New("qlock: the names of the stored jobs are still being checked")
	errOldNameRuns = errors.New("qlock: an earlier job still runs under the name that the key had before")
)

// renames has what the scan has found.
type renames struct {
	start   sync.Once
	scanned chan struct{} // closed when jobs need not wait for it any more

	mu sync.Mutex // also held while jobs are moved
	// former has, for a name, the sequences whose first jobs the key function gives that name.
	former map[string][]string
}

// followRenames brings the jobs that now have the delivered one's name into its sequence.
func (t *turn) followRenames(ctx context.Context) error {
	o, d := t.orderer, t.job
	r, stored := &o.renames, t.delivery.Sequence
	r.start.Do(func() { o.session.Tasks().Go(o.scanNames) })
	select {
	case <-r.scanned:
	case <-time.After(t.pacer.Stay(ctx)):
		return errScanning
	case <-ctx.Done():
		return ctx.Err()
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	former := r.former[d.Lock]
	if stored != "" && stored != d.Lock && !slices.Contains(former, stored) {
		former = append(slices.Clip(former), stored)
	}
	for _, name := range former {
		if err := o.rename(ctx, name, d); err != nil {
			return err
		}
	}
	delete(r.former, d.Lock)
	t.delivery.Sequence = d.Lock
	return nil
}

// rename moves the jobs of the sequence from to those that the key function names. A job of
// another type than the delivered one moves only to that job's name.
func (o *Orderer) rename(ctx context.Context, from string, d Job) error {
	jobs, err := o.listAll(ctx, from)
	if err != nil || !o.serves(ctx, jobs, d) {
		return err
	}
	// A worker with the old key function may be at work. Under the new name its lock would not show,
	// and it would be taken for dead.
	if holders, err := o.call(ctx, store.Inspect{Lock: from, Count: maxHolders}); err != nil {
		return err
	} else if slices.ContainsFunc(jobs, func(job Job) bool { return job.State == jobdriver.Running && sightingIn(holders, job).live }) {
		return errOldNameRuns
	}
	for batch := range slices.Chunk(jobs, batchSize) {
		if err := o.step(ctx, func(ctx context.Context) error { return o.move(ctx, batch, d) }); err != nil {
			return err
		}
	}
	return nil
}

// serves reports whether a sequence's jobs come through this middleware. Its key function does not
// tell, since that may have a name for any job. But they do if one has the delivered type, or if the
// first is in the delivered queue and no other middleware gives it the name that it has.
func (o *Orderer) serves(ctx context.Context, jobs []Job, d Job) bool {
	if slices.ContainsFunc(jobs, func(job Job) bool { return job.Type == d.Type }) {
		return true
	}
	if jobs = slices.DeleteFunc(slices.Clone(jobs), isOver); len(jobs) == 0 || jobs[0].Queue != d.Queue {
		return false
	}
	return !slices.ContainsFunc(o.all.list(), func(other *Orderer) bool {
		if other == o {
			return false
		}
		names, _ := other.sequencer.Keys(ctx, jobs[:1])
		return slices.Contains(names, jobs[0].Lock)
	})
}

func (o *Orderer) move(ctx context.Context, jobs []Job, d Job) error {
	names, err := o.sequencer.Keys(ctx, jobs)
	if err != nil {
		return err
	}
	moves := map[string][]Job{}
	for i, job := range jobs {
		if name := names[i]; name != "" && name != job.Lock && (job.Type == d.Type || name == d.Lock) {
			moves[name] = append(moves[name], job)
		}
	}
	for name, moving := range moves {
		if err := o.sequencer.Move(ctx, moving, name); err != nil {
			return err
		}
		o.checkSoon(name)
	}
	if len(moves) > 0 {
		o.checkSoon(jobs[0].Lock)
	}
	return nil
}

// scanNames runs until it has seen every sequence, or the parker is closed.
func (o *Orderer) scanNames() {
	release := sync.OnceFunc(func() { close(o.renames.scanned) })
	defer release()
	defer o.session.Tasks().After(maxScanWait, release)()
	for cursor := ""; ; {
		next := cursor
		err := o.step(o.life(), func(ctx context.Context) error { return o.scanPage(ctx, &next) })
		switch {
		case err == nil && next == "":
			return
		case err == nil:
			cursor = next
		case !background.Sleep(o.life(), checkEvery):
			return
		}
	}
}

func (o *Orderer) scanPage(ctx context.Context, cursor *string) error {
	names, err := o.nextNames(ctx, cursor, batchSize, false)
	if err != nil || len(names) == 0 {
		return err
	}
	heads, err := o.sequencer.Heads(ctx, names)
	if err != nil || len(heads) == 0 {
		return err
	}
	firsts := make([]Job, len(heads))
	for i, head := range heads {
		firsts[i] = head.First
		if isOver(head.First) && head.Behind > 0 { // it may be deleted, and then has no key
			if front, _ := o.advance(ctx, head.First.Lock); len(front) > 0 {
				firsts[i] = front[0]
			}
		}
	}
	keys, err := o.sequencer.Keys(ctx, firsts)
	for i, key := range keys {
		if key != "" && key != firsts[i].Lock {
			o.renames.add(key, firsts[i].Lock)
		}
	}
	return err
}

func (r *renames) add(name, former string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.former == nil {
		r.former = map[string][]string{}
	}
	r.former[name] = append(r.former[name], former)
}
