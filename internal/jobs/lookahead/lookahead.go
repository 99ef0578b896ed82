// Package lookahead keeps a burst of jobs for one lock from holding up the jobs behind it. A job system
// delivers in order, and each job of the burst would need a delivery only to be put back. So a [Scanner]
// reads a page from the front of the queue, and puts back the jobs of busy locks all at once.
//
// It looks when a job has been put back, and now and then while a queue moves slowly.
package lookahead

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

const (
	// pageSize is how many jobs are read at a time. A page takes some tens of milliseconds.
	pageSize = 1000
	// pageTimeout bounds a page. It is long, since one that is cut off is wasted on a server that is already slow.
	pageTimeout = 30 * time.Second
	// pageCost is about how many deliveries cost as much as a page.
	pageCost = 16
	// restFactor is how many times as long as a page that was of no use the scanner then rests, so that such
	// pages take a twentieth of the time.
	restFactor = 20
	// A slow page may be only a stall. So a rest of over briefRest is at most twice the one before.
	briefRest, maxRest = time.Second, time.Minute
	// maxRestingPutBacks is how many deliveries may be put back during a rest before they end it.
	maxRestingPutBacks = 100
	// paceWindow is the time over which a queue's pace is measured.
	paceWindow = 500 * time.Millisecond
	// slowPage is the time in which this process must get through a page, or the queue is slow.
	slowPage = 2 * time.Second
	// busyFor is how long a lock counts as busy after a job was put back for it.
	busyFor = 2 * time.Second
)

// Page is a [jobdriver.Page] whose options are resolved. A job that is left alone has no Waits.
type Page struct {
	Jobs    []parking.Queued
	More    bool
	PutBack func(context.Context, []*jobdriver.PutBack) ([]bool, error)
}

// Peek reads a page of n jobs.
type Peek func(ctx context.Context, queue string, n int) (Page, error)

// Scanner looks ahead in the queues of one parker.
type Scanner struct {
	session *session.Session
	parker  *parking.Parker
	peek    Peek
	log     *zap.Logger
	// advance wakes the first job of a sequence, should that have been deferred.
	advance func(ctx context.Context, name string)

	mu     sync.Mutex
	queues map[string]*queue
}

// queue is what the scanner knows of one. The scanner's mutex guards it.
type queue struct {
	name string
	// done is closed when the page that is under way ends. It is nil without one.
	done      chan struct{}
	rest      time.Duration // after the last page
	restUntil time.Time
	putBacks  int // of deliveries, since the last page
	busy      map[string]busyLock
	// frequent has the locks that the last page would have had jobs put back for, had they been busy.
	frequent map[string]bool

	// gap is the time between two deliveries, from those that have come since windowStart.
	gap         time.Duration
	windowStart time.Time
	deliveries  int
	working     int
	lastEnd     time.Time
}

type busyLock struct {
	parking.Line
	until time.Time
}

// New returns a scanner, which works until the parker is closed. With a nil peek it does nothing.
func New(s *session.Session, parker *parking.Parker, peek Peek, advance func(context.Context, string), log *zap.Logger) *Scanner {
	return &Scanner{session: s, parker: parker, peek: peek, advance: advance, log: log, queues: map[string]*queue{}}
}

// queue needs s.mu.
func (s *Scanner) queue(name string) *queue {
	if s.queues[name] == nil {
		s.queues[name] = &queue{name: name, busy: map[string]busyLock{}}
	}
	return s.queues[name]
}

// BeginDelivery measures the pace of a queue. EndDelivery must follow.
func (s *Scanner) BeginDelivery(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q, now := s.queue(name), time.Now()
	switch elapsed := now.Sub(q.windowStart); {
	case q.working == 0 && now.Sub(q.lastEnd) > paceWindow/2: // it was empty, and not slow
		q.gap, q.windowStart, q.deliveries = 0, now, 0
	case elapsed >= paceWindow:
		q.gap, q.windowStart, q.deliveries = elapsed/time.Duration(q.deliveries), now, 0
		if q.isSlow(pageSize) && now.After(q.restUntil) {
			s.start(q)
		}
	}
	q.deliveries++
	q.working++
}

// EndDelivery undoes BeginDelivery.
func (s *Scanner) EndDelivery(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queue(name)
	q.working--
	q.lastEnd = time.Now()
}

func (q *queue) forgetIdle(now time.Time) {
	maps.DeleteFunc(q.busy, func(_ string, lock busyLock) bool { return now.After(lock.until) })
}

func (q *queue) isSlow(jobs int) bool { return q.gap > slowPage/time.Duration(max(jobs, 1)) }

// NotePutBack notes that a job of a queue has to wait for a lock.
func (s *Scanner) NotePutBack(name, lock string, line parking.Line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q, now := s.queue(name), time.Now()
	if s.peek == nil {
		return
	}
	q.busy[lock] = busyLock{line, now.Add(busyFor)}
	q.putBacks++
	if now.After(q.restUntil) || q.frequent[lock] || q.putBacks >= maxRestingPutBacks {
		s.start(q)
	}
}

// Await waits until the page of a queue that is under way is done, or for at most limit.
func (s *Scanner) Await(ctx context.Context, name string, limit time.Duration) {
	s.mu.Lock()
	done := s.queue(name).done
	s.mu.Unlock()
	if done == nil {
		return
	}
	select {
	case <-done:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// start scans a page in the background, and further ones while they are of use. It needs s.mu.
func (s *Scanner) start(q *queue) {
	if q.done != nil || s.peek == nil || s.parker.Context().Err() != nil {
		return
	}
	q.done = make(chan struct{})
	s.session.Tasks().Go(func() {
		putBack, more, took, err := s.scanPage(q)
		s.mu.Lock()
		defer s.mu.Unlock()
		close(q.done)
		now, longest := time.Now(), min(max(2*q.rest, briefRest), maxRest)
		q.done, q.rest, q.putBacks = nil, 0, 0
		switch {
		case err != nil:
			q.forgetIdle(now)
			q.rest, q.frequent = briefRest, nil
		case putBack < pageCost:
			q.rest = min(restFactor*took, longest)
		case more:
			s.start(q)
		}
		q.restUntil = now.Add(q.rest)
	})
}

// scanPage returns how many jobs it has put back. Processes take turns by a lock, since two that
// worked on the same page would take over each other's places.
func (s *Scanner) scanPage(q *queue) (putBack int, more bool, took time.Duration, _ error) {
	ctx, cancel := context.WithTimeout(s.parker.Context(), pageTimeout)
	defer cancel()
	turn, granted, err := s.session.Obtain(ctx, session.Wait{
		Lock: s.lockOf(q), Terms: store.Terms{Weight: 1, Limit: 1}, Start: time.Now(), Limit: session.Forever, Observer: onLoss(cancel),
	})
	if err != nil {
		return 0, false, 0, err // deliveries meet the same failure, and report it
	}
	defer turn.Withdraw()

	start := time.Now()
	page, err := s.peek(ctx, q.name, pageSize)
	if err == nil {
		putBack, err = s.putBack(ctx, page, s.choose(q, page), granted.Status.Granted)
	}
	if err != nil && s.parker.Context().Err() == nil {
		s.log.Warn("cannot look ahead in a queue, so a burst of jobs may hold it up", zap.String("queue", q.name), zap.Error(err))
	}
	return putBack, page.More, time.Since(start), err
}

func (s *Scanner) lockOf(q *queue) string {
	digest := sha256.Sum256([]byte(parking.Key(jobdriver.Job{Namespace: s.parker.Namespace(), Queue: q.name})))
	return store.OwnLockPrefix + hex.EncodeToString(digest[:8])
}

// onLoss observes a request that is no user's.
type onLoss func()

func (onLoss) Queued(*session.Request)        {}
func (f onLoss) Lost(*session.Request, error) { f() }
