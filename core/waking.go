package core

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/store"
)

// A Waker has a job system deliver parked jobs again.
type Waker interface {
	// Wake moves each job to the front of its queue, behind those woken before
	// it but ahead of those woken in Bulk, and returns one result per job.
	// It must act only on a job that is
	// still put back with that job's Marker, so that it is harmless when
	// repeated. After an error the jobs are tried again for a few seconds.
	Wake(ctx context.Context, jobs []ParkedJob) ([]WakeResult, error)
}

// ParkedJob is a job to be woken.
type ParkedJob struct {
	Job
	// Marker is the [PutBack.Marker] of the park to end.
	Marker string
	// Lock is the name of the lock that the job waits for.
	Lock string
	// Since is when the job first joined the line.
	Since time.Time
	// Bulk marks one of many jobs that are woken at once, to find those that can
	// still come. Its turn may be far off, so jobs that are woken later without
	// this mark should be delivered before it.
	Bulk bool
}

// WakeResult says what became of a wake.
type WakeResult int

// The results of a wake.
const (
	// WakeDone: the job was woken, or needs no waking.
	WakeDone WakeResult = iota
	// WakeLater: the job has not been put back yet. It is tried again for a
	// few seconds.
	WakeLater
	// WakeGone: the job will not come back to this place, because it was
	// deleted, cancelled or finished, or waits out a failure. It leaves the line.
	WakeGone
)

// wakePatience is how long a wake is tried. After that the lock's tending
// issues it again.
const wakePatience = 5 * time.Second

var errNoParker = errors.New("qlock: no process that can wake the job is listening")

// wake has a job woken, by this client if it can, and else by one that can.
func (c *Client) wake(name string, wake store.Wake) {
	if c.closed() || !c.wakeHere(name, wake) {
		namespace := url.QueryEscape(decodeJob(wake.Job).Namespace)
		c.relay(&store.Op{Kind: store.Relay, Name: name, Namespace: namespace, Wake: &wake}, 50*time.Millisecond)
	}
}

// relay tries again while nobody hears, for the listener may be reconnecting.
func (c *Client) relay(op *store.Op, pause time.Duration) {
	c.background(op, func(result store.Result, err error) {
		if err != nil || result.State == store.Released {
			return
		}
		if pause > wakePatience {
			c.wakeFailed(parkedJob(op.Name, *op.Wake), errNoParker)
			return
		}
		time.AfterFunc(pause, func() {
			if !c.closed() {
				c.relay(op, 2*pause)
			}
		})
	})
}

func parkedJob(lock string, wake store.Wake) ParkedJob {
	return ParkedJob{Job: decodeJob(wake.Job), Marker: wake.Marker, Lock: lock, Since: wake.Since.Wall(), Bulk: wake.Bulk}
}

// wakeFailed raises the event of that name.
func (c *Client) wakeFailed(job ParkedJob, err error) {
	c.ownTrace().reportLater(Event{Kind: EventWakeFailed, Name: job.Lock, RequestID: job.Marker, Job: job.Job, Err: err})
}

func (c *Client) wakeHere(name string, wake store.Wake) bool {
	job := parkedJob(name, wake)
	c.mu.Lock()
	p := c.parkers[job.Namespace]
	c.mu.Unlock()
	if p != nil {
		p.waking.push(pendingWake{ParkedJob: job, first: time.Now()})
	}
	return p != nil
}

// waking calls a parker's waker, in order, with all that has gathered meanwhile.
type waking struct {
	parker     *Parker
	waker      Waker
	complaints rate.Sometimes

	mu    sync.Mutex
	queue []pendingWake
	busy  bool
}

type pendingWake struct {
	ParkedJob
	first  time.Time // when it was first tried
	failed bool      // its failure was reported
}

func (w *waking) push(wakes ...pendingWake) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queue = append(w.queue, wakes...); !w.busy {
		w.busy = true
		w.parker.client.tasks.run(w.drain)
	}
}

func (w *waking) drain() {
	for {
		w.mu.Lock()
		n := min(len(w.queue), store.Batch)
		batch := w.queue[:n:n]
		w.queue, w.busy = w.queue[n:], n > 0
		w.mu.Unlock()
		if n == 0 {
			return
		}
		w.send(batch)
	}
}

func (w *waking) send(batch []pendingWake) {
	c := w.parker.client
	results, err := w.call(batch)
	var again []pendingWake
	for i, wake := range batch {
		if err != nil && !wake.failed {
			wake.failed = true
			c.wakeFailed(wake.ParkedJob, err)
		}
		switch {
		case err != nil || results[i] == WakeLater:
			if time.Since(wake.first) < wakePatience {
				again = append(again, wake)
			} else if err != nil {
				w.complaints.Do(func() {
					logging.Misconfigured(c.config.logger, "could not wake a parked job", zap.String("lock", wake.Lock),
						zap.String("request", wake.Marker), zap.String("job", wake.ID), zap.Error(err))
				})
			}
		case results[i] == WakeGone:
			w.parker.Forget(wake.ParkedJob)
		default:
			c.ownTrace().reportLater(Event{Kind: EventWoken, Name: wake.Lock, RequestID: wake.Marker, Job: wake.Job})
		}
	}
	if len(again) == 0 {
		return
	}
	// A put-back usually lands within moments, so the first retries are quick.
	youngest := time.Since(again[len(again)-1].first)
	time.AfterFunc(min(5*time.Millisecond+youngest/8, 500*time.Millisecond), func() {
		if !c.closed() {
			w.push(again...)
		}
	})
}

func (w *waking) call(batch []pendingWake) (results []WakeResult, err error) {
	jobs := make([]ParkedJob, len(batch))
	for i, wake := range batch {
		jobs[i] = wake.ParkedJob
	}
	ctx, cancel := context.WithTimeout(context.Background(), wakePatience)
	defer cancel()
	func() {
		defer w.parker.client.contain("a waker")
		results, err = w.waker.Wake(ctx, jobs)
	}()
	if err == nil && len(results) != len(jobs) {
		err = fmt.Errorf("the waker gave %d results for %d jobs", len(results), len(jobs))
	}
	return results, err
}
