package parking

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/store"
)

// wakeTimeout is how long a wake is tried. If the job has not come by then, the
// lock's checking issues the wake again.
const wakeTimeout = 5 * time.Second

// A wake mostly has to wait only for the job's put-back to be stored, which takes
// moments, so its first retries are quick. A batch has wakes of several ages, so
// each is given up by its own.
var wakeBackoff = background.Backoff{Min: 5 * time.Millisecond, Max: 500 * time.Millisecond, Growth: 0.125}

// wakeQueue calls a parker's job system, in order, with all the wakes that have
// gathered since the last call.
type wakeQueue struct {
	parker *Parker

	mu       sync.Mutex
	queue    []pendingWake
	draining bool
	// sent is closed when the last wake that was pushed has had its first try.
	sent chan struct{}
}

type pendingWake struct {
	place  jobdriver.ParkedJob
	first  time.Time // when it was first tried
	failed bool      // its failure was reported
}

func (q *wakeQueue) push(wakes ...pendingWake) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) == 0 {
		q.sent = make(chan struct{})
	}
	q.queue = append(q.queue, wakes...)
	if !q.draining {
		q.draining = true
		q.parker.session.Tasks().Go(q.drain)
	}
}

func (q *wakeQueue) drain() {
	for {
		q.mu.Lock()
		n := min(len(q.queue), store.Batch)
		batch := q.queue[:n:n]
		q.queue, q.draining = q.queue[n:], n > 0
		sent, isLast := q.sent, len(q.queue) == 0
		q.mu.Unlock()
		if n == 0 {
			return
		}
		if q.send(batch); isLast {
			close(sent)
		}
	}
}

// flush waits until the wakes so far have been tried, or for at most limit.
func (q *wakeQueue) flush(limit time.Duration) {
	q.mu.Lock()
	sent, draining := q.sent, q.draining
	q.mu.Unlock()
	if draining {
		select {
		case <-sent:
		case <-time.After(limit):
		}
	}
}

func (q *wakeQueue) send(batch []pendingWake) {
	results, err := q.call(batch)
	reporter := q.parker.router.reporter
	var again []pendingWake
	for i, wake := range batch {
		if err != nil && !wake.failed {
			wake.failed = true
			reporter.Woken(wake.place, err)
		}
		switch {
		case err == nil && results[i] == jobdriver.WakeGone:
			q.parker.Forget(wake.place)
		case err == nil && results[i] != jobdriver.WakeLater:
			reporter.Woken(wake.place, nil)
		case time.Since(wake.first) < wakeTimeout:
			again = append(again, wake)
		case err != nil:
			reporter.Misconfigured("could not wake a parked job", zap.String("lock", wake.place.Lock),
				zap.String("request", wake.place.Marker), zap.String("job", wake.place.ID), zap.Error(err))
		}
	}
	if len(again) > 0 {
		youngest := slices.MaxFunc(again, func(a, b pendingWake) int { return a.first.Compare(b.first) }).first
		q.parker.session.Tasks().After(wakeBackoff.Pause(youngest), func() { q.push(again...) })
	}
}

func (q *wakeQueue) call(batch []pendingWake) (results []jobdriver.WakeResult, err error) {
	err = errors.New("the waker panicked") //nolint:wastedassign // it is returned after a panic
	defer logging.Recover(q.parker.router.log, "a waker")
	places := make([]jobdriver.ParkedJob, len(batch))
	for i, wake := range batch {
		places[i] = wake.place
	}
	ctx, cancel := context.WithTimeout(context.Background(), wakeTimeout)
	defer cancel()
	results, err = q.parker.waker.Wake(ctx, places)
	if err == nil && len(results) != len(places) {
		err = fmt.Errorf("the waker gave %d results for %d jobs", len(results), len(places))
	}
	return results, err
}
