package core

import (
	"context"
	"net/url"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/store"
)

// A Checker is a [Waker] that can tell whether a job in line is still to run.
// Without one, [PolicyCoalesce] can leave a job's work to a job that was deleted.
type Checker interface {
	// WillRun reports whether the job system still means to run job. Its Marker
	// is empty if it waits in a worker. After an error no job gives way to it.
	WillRun(ctx context.Context, job ParkedJob) (bool, error)
}

// typeField is the field of a request's about that holds its job's type.
const typeField = "t"

// about returns what the job adds to its request's about.
func (s *seat) about() string {
	if s.policy != PolicyCoalesce || s.jobType == "" {
		return ""
	}
	return "&" + typeField + "=" + url.QueryEscape(s.jobType)
}

// coalesce takes the waiter cl out of the line if a job ahead of it will do its
// work, and then returns the error that says so. Any failure leaves the job in
// line, since a run too many does less harm than none.
func (s *seat) coalesce(ctx context.Context, cl *claim, status store.Status) error {
	const tries = 3 // the other job changes its id when it parks or comes back
	if s.policy != PolicyCoalesce || status.Ahead == 0 {
		return nil
	}
	for range tries {
		other := s.findPeer(ctx, cl)
		if other == "" {
			return nil
		}
		// One operation checks that the other job has not started, and leaves. Its
		// run then surely begins after this job was enqueued.
		result, _ := cl.client.call(ctx, &store.Op{Kind: store.Yield, Name: cl.name, ID: cl.id, To: other})
		if result.State == store.Released {
			cl.update(func() {
				cl.freed = !cl.unsure
				cl.finish(context.Canceled)
			})
			cl.withdraw()
			return &BusyError{Name: cl.name, Ahead: status.Ahead, full: true, yielded: true}
		}
		if result.State != store.Waiting {
			cl.renew() // to learn whether it holds the lock or, after an error, has left the line
			return nil
		}
	}
	return nil
}

// findPeer returns the id of a request ahead of cl whose job can do cl's work,
// or "" if it finds none.
func (s *seat) findPeer(ctx context.Context, cl *claim) string {
	for e, err := range cl.client.entries(ctx, cl.name, true) {
		if err != nil || e.ID == cl.id {
			break
		}
		if s.isPeer(e) && s.willRun(ctx, e) {
			return e.ID
		}
	}
	return ""
}

func (s *seat) isPeer(e listed) bool {
	if e.Job == "" || e.Job == s.key || e.State == store.Passed {
		return false
	}
	r := newRequest(e.Entry, e.now)
	about, _ := url.ParseQuery(e.About) // it returns the fields that it can read
	return !r.Zombie && r.Job.Namespace == s.job.Namespace && about.Get(typeField) == s.jobType
}

func (s *seat) willRun(ctx context.Context, e listed) bool {
	checker, ok := s.parker.waking.waker.(Checker)
	if !ok {
		return true
	}
	c := s.parker.client
	defer c.contain("a checker")
	ctx, cancel := context.WithTimeout(ctx, wakePatience)
	defer cancel()
	job := ParkedJob{Job: decodeJob(e.Job), Marker: e.Marker, Lock: s.lock, Since: e.Since.Wall()}
	runs, err := checker.WillRun(ctx, job)
	if err != nil {
		c.config.logger.Warn("could not check a waiting job, so none is coalesced into it",
			zap.String("lock", s.lock), zap.String("job", job.ID), zap.Error(err))
	}
	return runs && err == nil
}
