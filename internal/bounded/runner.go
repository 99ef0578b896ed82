// Package bounded makes calls that end on time although their driver cannot be
// interrupted. go-redis, for one, goes on reading when a call's context ends, and
// a hung server then holds the call for about 20 s. So the call runs on another
// goroutine, which is left behind if it has to be.
package bounded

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
	// workerLife is how long a worker stays for further tasks.
	workerLife = time.Second
	// ticksPerTimeout is how finely a runner measures its timeout.
	ticksPerTimeout = 16
	// urgentPerOther is how many urgent tasks may pass one that is not.
	urgentPerOther = 4
)

var (
	// ErrDropped ends a task that never ran, because those before it got no answer.
	ErrDropped = errors.New("no answer from the server to earlier calls")
	// ErrIsolated marks the failure of one task while its server answered others.
	ErrIsolated = errors.New("the server answers other calls")
)

// Config sets up a [Runner].
type Config struct {
	// Limit is how many tasks run at once.
	Limit int
	// A task fails once its server has answered nothing for Timeout. While the
	// server answers others, it may run for MaxTimeouts times as long.
	Timeout     time.Duration
	MaxTimeouts int
	// IsAnswer and IsOutage say whether a task's error shows that the server is
	// there, or is not. Nil always shows that it is.
	IsAnswer, IsOutage func(error) bool
	// Done ends the idle workers. The runner still works after that.
	Done <-chan struct{}
}

// Task is one call to a server.
type Task[T any] struct {
	// Values is a context that is used for its values only, since several
	// callers may share a task.
	Values context.Context
	// Run makes the call. Its context ends at the timeout.
	Run    func(context.Context) (T, error)
	Urgent bool
	// Finish is called once: with what Run returns, or with an error at the
	// timeout, which Run itself can outlive.
	Finish func(T, error)

	// The runner's mutex guards the rest.
	ctx            context.Context
	cancel         context.CancelFunc
	started        ticks
	answersAtStart uint64
	place          *list.Element // in running, or nil
}

// Runner runs the tasks for one server, a limited number at a time. Time in its
// queue is not timed, since a burst is not an outage. When the server falls
// silent, the queued tasks fail with the running ones.
//
// Its workers are reused, because growing a new goroutine's stack to what a
// driver needs would be much of the cost of a call.
type Runner[T any] struct {
	config Config
	idle   chan *Task[T] // unbuffered, so a send succeeds only if a worker is free

	mu             sync.Mutex
	urgent, others list.List // of *Task[T], not yet started
	running        list.List // of *Task[T]
	urgentInARow   int
	answers        uint64
	now            ticks
	lastAnswer     ticks
	ticking        bool
}

// ticks is a time on a runner's own clock, which slows down when the process is
// overloaded. See [Runner.tick].
type ticks int64

// NewRunner returns a runner, which has no goroutine until it has a task.
func NewRunner[T any](config Config) *Runner[T] {
	return &Runner[T]{config: config, idle: make(chan *Task[T])}
}

// Submit queues t, and does not wait for it.
func (r *Runner[T]) Submit(t *Task[T]) {
	r.mu.Lock()
	switch {
	case r.running.Len() < r.config.Limit && r.waiting() == 0:
		r.admit(t)
	case t.Urgent:
		r.urgent.PushBack(t)
		t = r.admitNext()
	default:
		r.others.PushBack(t)
		t = r.admitNext()
	}
	r.mu.Unlock()
	if t != nil {
		r.start(t)
	}
}

// Do submits a task that has no Finish, and waits for it as [Await] does.
func (r *Runner[T]) Do(ctx context.Context, t *Task[T]) (T, error) {
	return Await(ctx, func(finish func(T, error)) {
		t.Finish = finish
		r.Submit(t)
	})
}

// NoteAnswer notes that the server has answered a task that is not over yet.
func (r *Runner[T]) NoteAnswer() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers++
	r.lastAnswer = r.now
}

// The next five methods need r.mu.

func (r *Runner[T]) waiting() int { return r.urgent.Len() + r.others.Len() }

// admit counts t as running, and so starts its time. A worker must take it at once.
func (r *Runner[T]) admit(t *Task[T]) {
	t.ctx, t.cancel = context.WithCancel(context.WithoutCancel(t.Values))
	t.started, t.answersAtStart, t.place = r.now, r.answers, r.running.PushBack(t)
	if !r.ticking {
		r.ticking = true
		time.AfterFunc(r.config.Timeout/ticksPerTimeout, r.tick)
	}
}

// admitNext admits and returns a queued task, if there is one and room for it.
func (r *Runner[T]) admitNext() *Task[T] {
	if r.running.Len() >= r.config.Limit || r.waiting() == 0 {
		return nil
	}
	from := &r.others
	if r.urgent.Len() > 0 && (r.others.Len() == 0 || r.urgentInARow < urgentPerOther) {
		from = &r.urgent
		r.urgentInARow++
	} else {
		r.urgentInARow = 0
	}
	t := from.Remove(from.Front()).(*Task[T])
	r.admit(t)
	return t
}

func (r *Runner[T]) retire(t *Task[T]) {
	r.running.Remove(t.place)
	t.place = nil
}

// takeWaiting empties the queue.
func (r *Runner[T]) takeWaiting() (all []*Task[T]) {
	for _, waiting := range []*list.List{&r.others, &r.urgent} {
		for waiting.Len() > 0 {
			all = append(all, waiting.Remove(waiting.Front()).(*Task[T]))
		}
	}
	return all
}

func (r *Runner[T]) start(t *Task[T]) {
	select {
	case r.idle <- t:
	default:
		go r.work(t)
	}
}

func (r *Runner[T]) work(t *Task[T]) {
	old := time.After(workerLife)
	for {
		for t != nil {
			t = r.run(t)
		}
		select {
		case t = <-r.idle:
		case <-old:
			return
		case <-r.config.Done:
			return
		}
	}
}

// run returns the task that this worker runs next, if any.
func (r *Runner[T]) run(t *Task[T]) *Task[T] {
	value, err := t.Run(t.ctx)
	t.cancel()

	r.mu.Lock()
	if err == nil || r.config.IsAnswer(err) {
		r.answers++
		r.lastAnswer = r.now
	}
	if timedOut := t.place == nil; timedOut {
		r.mu.Unlock()
		return nil
	}
	r.retire(t)
	var dropped []*Task[T]
	switch {
	case err == nil || !r.config.IsOutage(err):
	case r.answers > t.answersAtStart:
		err = fmt.Errorf("%w, though %w", err, ErrIsolated)
	default:
		dropped = r.takeWaiting()
	}
	more := r.waiting() > 0
	r.mu.Unlock()

	// In a burst this can wait long for its callers' mutex, so the next task's time
	// must not have started yet.
	t.Finish(value, err)
	failAll(dropped, ErrDropped)
	if !more {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.admitNext()
}

func failAll[T any](tasks []*Task[T], err error) {
	var none T
	for _, t := range tasks {
		t.Finish(none, err)
	}
}

// tick advances the clock, and fails the tasks that have timed out.
//
// With many goroutines to run, a worker may get to a reply long after it has
// arrived, and that delay is not the server's. A timer's goroutine goes ahead of
// the others, so this one yields first: each tick then waits its turn as the
// workers do.
func (r *Runner[T]) tick() {
	runtime.Gosched()
	timeout, most := r.config.Timeout, r.config.MaxTimeouts

	r.mu.Lock()
	r.now++
	var silent, isolated, dropped, admitted []*Task[T]
	for place := r.running.Front(); place != nil; {
		t := place.Value.(*Task[T])
		place = place.Next()
		switch {
		case r.now-max(t.started, r.lastAnswer) > ticksPerTimeout:
			silent = append(silent, t)
		case r.now-t.started > ticks(most*ticksPerTimeout):
			isolated = append(isolated, t)
		default:
			continue
		}
		t.cancel()
		r.retire(t)
	}
	if len(silent) > 0 {
		dropped = r.takeWaiting()
	}
	for t := r.admitNext(); t != nil; t = r.admitNext() {
		admitted = append(admitted, t)
	}
	r.ticking = r.running.Len() > 0
	if r.ticking {
		time.AfterFunc(timeout/ticksPerTimeout, r.tick)
	}
	r.mu.Unlock()

	for _, t := range admitted {
		r.start(t)
	}
	if len(silent)+len(isolated) > 0 {
		failAll(silent, fmt.Errorf("no answer from the server in %v", timeout))
		failAll(isolated, fmt.Errorf("no answer in %v, though %w", time.Duration(most)*timeout, ErrIsolated))
		failAll(dropped, ErrDropped)
	}
}
