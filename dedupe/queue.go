package dedupe

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
)

const (
	// workerLife is how long a worker stays for further commands.
	workerLife = time.Second
	// ticksPerTimeout is how finely a queue measures its timeout.
	ticksPerTimeout = 8
	// isolatedTimeouts is how many timeouts a command may run for while its server
	// answers others. It may wait for a connection that the application uses, but
	// it may also have one that is dead.
	isolatedTimeouts = 5
	// writesPerRead is how many writes may pass a queued read. A miss is one read
	// and then two writes, so with more than two, loads finish faster than new ones
	// begin, and a burst does not pile up claims that expire unused.
	writesPerRead = 4
)

// errIsolated marks the failure of one command while its server answered others.
var errIsolated = errors.New("Redis answers other calls") //nolint:staticcheck // Redis is a name

// queue runs the commands for one server, a limited number at a time. Time in the
// queue is not timed, since a burst is not an outage. A running command fails
// once the server has answered nothing for the timeout, and the queued ones fail
// with it.
//
// Commands run off their callers' goroutines, because go-redis does not interrupt
// a read when its context ends. The workers are reused: growing a new goroutine's
// stack to what go-redis needs would be much of the cost of a hit.
type queue struct {
	limit   int
	timeout time.Duration
	idle    chan *task // unbuffered, so a send succeeds only if a worker is free
	closed  <-chan struct{}

	mu            sync.Mutex
	reads, writes list.List // of *task, not yet started
	running       list.List // of *task
	writesInARow  int
	answers       uint64
	now           ticks
	lastAnswer    ticks
	ticking       bool
}

// ticks is a time on a queue's own clock, which slows down when the process is
// overloaded. See [queue.tick].
type ticks int64

// task is a command in a queue.
type task struct {
	ctx   context.Context // for its values only, since callers share commands
	cmd   command
	write bool
	// finish is called once: with the reply, or with an error at the timeout,
	// which the command itself can outlive.
	finish func(reply)

	// The queue's mutex guards the rest.
	started        ticks
	answersAtStart uint64
	cancel         context.CancelFunc
	place          *list.Element // in running, or nil
}

func newQueue(limit int, timeout time.Duration, closed <-chan struct{}) *queue {
	return &queue{limit: limit, timeout: timeout, idle: make(chan *task), closed: closed}
}

// submit does not wait for the command.
func (q *queue) submit(t *task) {
	q.mu.Lock()
	switch {
	case q.running.Len() < q.limit && q.waiting() == 0:
		q.admit(t)
	case t.write:
		q.writes.PushBack(t)
		t = q.admitNext()
	default:
		q.reads.PushBack(t)
		t = q.admitNext()
	}
	q.mu.Unlock()
	if t != nil {
		q.dispatch(t)
	}
}

// The next five methods need q.mu.

func (q *queue) waiting() int { return q.reads.Len() + q.writes.Len() }

// admit counts t as running, and so starts its time. A worker must take it at once.
func (q *queue) admit(t *task) {
	t.ctx, t.cancel = context.WithCancel(context.WithoutCancel(t.ctx))
	t.started, t.answersAtStart, t.place = q.now, q.answers, q.running.PushBack(t)
	if !q.ticking {
		q.ticking = true
		time.AfterFunc(q.timeout/ticksPerTimeout, q.tick)
	}
}

// admitNext admits and returns a queued task, if there is one and room for it.
func (q *queue) admitNext() *task {
	if q.running.Len() >= q.limit || q.waiting() == 0 {
		return nil
	}
	from := &q.reads
	if q.writes.Len() > 0 && (q.reads.Len() == 0 || q.writesInARow < writesPerRead) {
		from = &q.writes
		q.writesInARow++
	} else {
		q.writesInARow = 0
	}
	t := from.Remove(from.Front()).(*task)
	q.admit(t)
	return t
}

func (q *queue) retire(t *task) {
	q.running.Remove(t.place)
	t.place = nil
}

// takeWaiting empties the queue.
func (q *queue) takeWaiting() (all []*task) {
	for _, waiting := range []*list.List{&q.reads, &q.writes} {
		for waiting.Len() > 0 {
			all = append(all, waiting.Remove(waiting.Front()).(*task))
		}
	}
	return all
}

func (q *queue) dispatch(t *task) {
	select {
	case q.idle <- t:
	default:
		go q.work(t)
	}
}

func (q *queue) work(t *task) {
	old := time.After(workerLife)
	for {
		for t != nil {
			t = q.run(t)
		}
		select {
		case t = <-q.idle:
		case <-old:
			return
		case <-q.closed:
			return
		}
	}
}

// run returns the task that this worker runs next, if any.
func (q *queue) run(t *task) *task {
	raw, err := t.cmd(t.ctx)
	t.cancel()

	q.mu.Lock()
	if isAnswer(err) {
		q.answers++
		q.lastAnswer = q.now
	}
	if timedOut := t.place == nil; timedOut {
		q.mu.Unlock()
		return nil
	}
	q.retire(t)
	var dropped []*task
	switch {
	case !isOutage(err):
	case q.answers > t.answersAtStart:
		err = fmt.Errorf("%w, though %w", err, errIsolated)
	default:
		dropped = q.takeWaiting()
	}
	more := q.waiting() > 0
	q.mu.Unlock()

	// In a burst this can wait long for its callers' mutex, so the next task's time
	// must not have started yet.
	t.finish(reply{raw, err})
	failAll(dropped, errDown)
	if !more {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.admitNext()
}

func failAll(tasks []*task, err error) {
	for _, t := range tasks {
		t.finish(reply{err: err})
	}
}

// tick advances the clock, and fails the tasks that have timed out.
//
// With many goroutines to run, a worker may get to a reply long after it has
// arrived, and that delay is not the server's. A timer's goroutine goes ahead of
// the others, so this one yields first: each tick then waits its turn as the
// workers do.
func (q *queue) tick() {
	runtime.Gosched()

	q.mu.Lock()
	q.now++
	var silent, isolated, dropped, admitted []*task
	for place := q.running.Front(); place != nil; {
		t := place.Value.(*task)
		place = place.Next()
		switch {
		case q.now-max(t.started, q.lastAnswer) > ticksPerTimeout:
			silent = append(silent, t)
		case q.now-t.started > isolatedTimeouts*ticksPerTimeout:
			isolated = append(isolated, t)
		default:
			continue
		}
		t.cancel()
		q.retire(t)
	}
	if len(silent) > 0 {
		dropped = q.takeWaiting()
	}
	for t := q.admitNext(); t != nil; t = q.admitNext() {
		admitted = append(admitted, t)
	}
	if q.ticking = q.running.Len() > 0; q.ticking {
		time.AfterFunc(q.timeout/ticksPerTimeout, q.tick)
	}
	q.mu.Unlock()

	for _, t := range admitted {
		q.dispatch(t)
	}
	failAll(silent, fmt.Errorf("no answer from Redis in %v", q.timeout))
	failAll(isolated, fmt.Errorf("no answer in %v, though %w", isolatedTimeouts*q.timeout, errIsolated))
	failAll(dropped, errDown)
}
