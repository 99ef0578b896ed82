package parking

import (
	"context"
	"net/url"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// typeField is the field of a request's About, a URL query, that has its job's type.
const typeField = "t"

func withType(about, jobType string) string {
	return about + "&" + typeField + "=" + url.QueryEscape(jobType)
}

// coalesce takes the waiter r out of the line if a job ahead of it will do its
// work, and reports whether it did. Any failure leaves the job in line, since a
// run too many does less harm than none.
func (j *JobWait) coalesce(ctx context.Context, r *session.Request) bool {
	const tries = 3 // the other job changes its id when it parks or comes back
	for range tries {
		other := j.findPeer(ctx, r)
		if other == "" {
			return false
		}
		// One operation checks that the other job has not started, and leaves. Its
		// run then surely begins after this job was enqueued.
		left, err := r.Leave(ctx, store.Yield{Lock: r.Lock(), ID: r.ID(), To: other}, store.Released)
		switch {
		case left:
			r.Withdraw() // in case a copy of its Acquire is still on the way
			return true
		case err != nil:
			r.Recheck() // it may have left all the same
			return false
		case r.View().Phase != session.Waiting:
			return false
		}
	}
	return false
}

// findPeer returns the id of a request ahead of r whose job can do r's work, or ""
// if it finds none.
func (j *JobWait) findPeer(ctx context.Context, r *session.Request) string {
	for listed, err := range j.parker.session.List(ctx, r.Lock(), true) {
		if err != nil || listed.Entry.ID == r.ID() {
			break
		}
		if j.isPeer(listed) && j.willRun(ctx, r.Lock(), listed.Entry) {
			return listed.Entry.ID
		}
	}
	return ""
}

func (j *JobWait) isPeer(listed session.Listed) bool {
	e := listed.Entry
	if e.Job == "" || e.Job == j.key || e.State == store.Passed || e.IsZombie(listed.Now) {
		return false
	}
	about, _ := url.ParseQuery(e.About) // it returns the fields that it can read
	// Only a job that may be coalesced has the field.
	return ParseKey(e.Job).Namespace == j.delivery.Namespace && about.Has(typeField) && about.Get(typeField) == j.delivery.Type
}

func (j *JobWait) willRun(ctx context.Context, lock string, e *store.Entry) bool {
	checker, ok := j.parker.waker.(jobdriver.Checker)
	if !ok {
		return true
	}
	log := j.parker.router.log
	defer logging.Recover(log, "a checker")
	ctx, cancel := context.WithTimeout(ctx, wakeTimeout)
	defer cancel()
	job := jobdriver.ParkedJob{Job: ParseKey(e.Job), Marker: e.Parking.Marker, Lock: lock, Since: e.Since.Wall()}
	runs, err := checker.WillRun(ctx, job)
	if err != nil {
		log.Warn("could not check a waiting job, so none is coalesced into it",
			zap.String("lock", lock), zap.String("job", job.ID), zap.Error(err))
	}
	return runs && err == nil
}
