package joblock

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/slicex"
)

const (
	// joinWait is how long jobs wait for an earlier one of a type that may never come to the middleware. A
	// longer wait would hold them up for all of that one's work, which may in turn wait for them.
	joinWait = 250 * time.Millisecond
	// nameWait is how long they wait to learn an earlier job's name. It could be any, so that holds up the whole queue.
	nameWait = 10 * time.Second
	// keyTries is how often a key function is called, keyPause apart, before its error counts.
	keyTries, keyPause = 3, 80 * time.Millisecond
	// searchPause is the least time for which a search waits before it reads again.
	searchPause = 25 * time.Millisecond
)

var errLongSearch = errors.New("the key function is slow for earlier jobs, or many have to join")

// Earlier is a job that is in no sequence, and came before one of its queue that is about to join.
type Earlier[J any] struct {
	// Key tells it from any other job of its queue.
	Key string
	// Named says that its own worker has given it the name that is searched for.
	Named bool
	// Comes says that all jobs come to the middleware, whatever their type.
	Comes   bool
	Running bool
	// Load gives nil if it is gone. A job may be large and be found by many searches, so a process loads it once.
	Load func(context.Context) (*Loaded[J], error)
}

// Loaded is an [Earlier] job in full.
type Loaded[J any] struct {
	Job  J
	Type string
	// Join adds it to a sequence. It is kept for long, and so should not hold on to Job.
	Join func(_ context.Context, name string) error
}

// JoinEarlier has those of the jobs that read gives, in their order, join job's sequence if they belong
// there. read reports whether it will give more once those have.
//
// Key functions may be slow, so it fails once it has used its [Stay]. Their calls go on, and serve the next search.
func (g *Guard[J]) JoinEarlier(ctx context.Context, job jobdriver.OrderedJob, read func() (_ []Earlier[J], more bool, _ error)) error {
	for start, stay := time.Now(), Stay(ctx); ; {
		jobs, more, err := read()
		if err != nil {
			return err
		}
		stopped, err := g.joinInOrder(ctx, jobs, job, max(searchPause, time.Since(start)/4))
		switch {
		case err != nil || !more && !stopped:
			return err
		case time.Since(start) > stay:
			return errLongSearch
		}
	}
}

// joinInOrder stops at the first job that is gone, since that may be back under its name. It also stops at one that is in
// doubt, and then returns after the pause.
func (g *Guard[J]) joinInOrder(ctx context.Context, jobs []Earlier[J], later jobdriver.OrderedJob, pause time.Duration) (stopped bool, _ error) {
	paused, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	namings := slicex.Map(jobs, func(job Earlier[J]) *naming { return g.startNaming(ctx, job, later) })
	for i, n := range namings {
		done, overdue := n.await(paused)
		switch {
		case overdue:
			continue
		case done && n.join == nil:
			return true, n.err
		case done && n.name != later.Lock:
			continue
		case done && (jobs[i].Named || jobs[i].Comes || g.HasLocked(later.Queue, n.jobType)):
			if err := n.join(ctx, n.name); err != nil {
				return false, err
			}
		case !done || jobs[i].Running && time.Since(n.end) < joinWait:
			<-paused.Done()
			return true, ctx.Err()
		}
	}
	return false, nil
}

// naming finds an earlier job's name. All the searches of a process share it.
type naming struct {
	start time.Time
	done  chan struct{} // closed once the rest is set
	end   time.Time
	// join is nil if the job could not be loaded: for err, or since it is gone.
	join          func(context.Context, string) error
	err           error
	name, jobType string // name is empty if the key function has failed
}

func (g *Guard[J]) startNaming(ctx context.Context, job Earlier[J], later jobdriver.OrderedJob) *naming {
	start := func() *naming {
		n := &naming{start: time.Now(), done: make(chan struct{})}
		go g.findName(context.WithoutCancel(ctx), n, job, later)
		return n
	}
	if job.Named {
		return start()
	}
	return g.namings.Update(inQueue{later.Queue, job.Key}, func(n *naming, known bool) *naming {
		if !known || background.IsClosed(n.done) && n.join == nil {
			return start()
		}
		return n
	})
}

func (g *Guard[J]) findName(ctx context.Context, n *naming, job Earlier[J], later jobdriver.OrderedJob) {
	ctx, cancel := context.WithTimeout(ctx, nameWait)
	defer cancel()
	defer func() {
		n.end = time.Now()
		close(n.done)
	}()
	loading, stop := context.WithTimeout(ctx, nameWait/2) // or the job would be passed, as for a key function that hangs
	defer stop()
	loaded, err := job.Load(loading)
	if n.err = err; loaded == nil {
		return
	}
	if n.join, n.jobType = loaded.Join, loaded.Type; job.Named {
		n.name = later.Lock
		return
	}
	// For another middleware's job, an error is to be expected.
	comes := job.Comes || g.HasLocked(later.Queue, loaded.Type)
	for try := 1; ; try++ {
		if n.name, err = g.storedName(ctx, loaded.Job); err == nil || !comes || try == keyTries || !background.Sleep(ctx, keyPause) {
			return
		}
	}
}

// await waits until n is done or ctx ends, unless it is overdue.
func (n *naming) await(ctx context.Context) (done, overdue bool) {
	if overdue = time.Since(n.start) >= nameWait; !overdue {
		select {
		case <-n.done:
		case <-ctx.Done():
		}
	}
	done = background.IsClosed(n.done)
	return done, overdue && !done
}

// Stay returns how long a job with the given context may spend on finding its place. That leaves most of its
// time for its work.
func Stay(ctx context.Context) time.Duration {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return time.Minute
	}
	return time.Until(deadline) / 4
}
