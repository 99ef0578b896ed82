package session

import (
	"context"
	"iter"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// Submit sends op, and sees to the work that any result may leave for its caller.
// It calls done with the outcome, as [store.Store.Submit] does.
func (s *Session) Submit(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	return s.submit(ctx, op, false, done)
}

// submit is Submit, on the caller's goroutine if here allows: see [store.Store.SubmitHere].
func (s *Session) submit(ctx context.Context, op store.Op, here bool, done func(store.Result, error)) store.Pending {
	finish := func(result store.Result, err error) {
		s.followUp(op, &result, err)
		done(result, err)
	}
	if here {
		return s.store.SubmitHere(ctx, op, finish)
	}
	return s.store.Submit(ctx, op, finish)
}

// followUp sees to the work that a result leaves.
func (s *Session) followUp(op store.Op, result *store.Result, err error) {
	var lock string
	if op, ok := op.(store.LockOp); ok {
		lock = store.LockName(op)
	}
	for _, wake := range result.Wakes {
		s.handler.Wake(lock, wake)
	}
	if _, checks := op.(store.Check); result.Upcoming.At != 0 && !checks {
		s.handler.Upcoming(lock, result.Upcoming, result.Now)
	}
	if result.More {
		s.Send(store.Check{Lock: lock, WakeCursor: result.WakeCursor})
	}
	// A reader gets the error. Other callers may be gone, or be jobs.
	if err != nil && !isRead(op) && store.IsLastingRefusal(err) {
		s.handler.Refused(lock, err)
	}
}

func isRead(op store.Op) bool {
	switch op.(type) {
	case store.Inspect, store.LookUp, store.ListSummaries:
		return true
	default:
		return false
	}
}

// Answer is the outcome of an operation, to come.
type Answer <-chan outcome

type outcome struct {
	result store.Result
	err    error
}

// Call applies op, and waits for the outcome until ctx ends.
func (s *Session) Call(ctx context.Context, op store.Op) (store.Result, error) {
	if s.Closed() {
		return store.Result{}, ErrClosed
	}
	if ctx.Err() != nil {
		return store.Result{}, ContextError(ctx)
	}
	return s.Await(ctx, s.Start(ctx, op))
}

// Start and Await are the halves of Call, with which calls can share a batch.
func (s *Session) Start(ctx context.Context, op store.Op) Answer {
	answer := make(chan outcome, 1)
	s.Submit(ctx, op, func(result store.Result, err error) { answer <- outcome{result, err} })
	return answer
}

// Await waits for the outcome of a Start until ctx ends.
func (s *Session) Await(ctx context.Context, answer Answer) (store.Result, error) {
	select {
	case o := <-answer:
		return o.result, o.err
	case <-ctx.Done():
		return store.Result{}, ContextError(ctx)
	case <-s.life.Done():
		return store.Result{}, ErrClosed
	}
}

// Send applies op in the background. It tries for one liveness timeout, after
// which whatever op would have removed has expired by itself.
func (s *Session) Send(op store.Op) { s.Persist(op, s.liveness, nil) }

// Persist is Send for an op that matters for the given time. It passes the first
// outcome to first, unless that is nil.
func (s *Session) Persist(op store.Op, matters time.Duration, first func(store.Result, error)) {
	s.persist(context.Background(), op, false, time.Now(), matters, first)
}

func (s *Session) persist(ctx context.Context, op store.Op, here bool, start time.Time, matters time.Duration, first func(store.Result, error)) {
	s.tasks.Begin()
	s.submit(ctx, op, here, func(result store.Result, err error) {
		defer s.tasks.End()
		if first != nil {
			first(result, err)
		}
		if err != nil {
			s.retry(ctx, op, start, matters)
		}
	})
}

// retry has op, which has failed, applied again while it still matters.
func (s *Session) retry(ctx context.Context, op store.Op, start time.Time, matters time.Duration) {
	backoff := background.Backoff{Min: min(tick(s.liveness), 250*time.Millisecond), Max: 10 * time.Second, Growth: 0.05}
	if time.Since(start) <= matters {
		s.tasks.After(backoff.Pause(start), func() { s.persist(ctx, op, false, start, matters, nil) })
	}
}

// Listed is a request as the store had it at the time Now.
type Listed struct {
	Entry *store.Entry
	Now   store.Time
}

// List yields the line of a lock, or its holders, a page at a time. It ends after
// an error.
func (s *Session) List(ctx context.Context, lock string, line bool) iter.Seq2[Listed, error] {
	const pageSize = 100
	return func(yield func(Listed, error) bool) {
		for after := ""; ; {
			result, err := s.Call(ctx, store.Inspect{Lock: lock, Line: line, After: after, Count: pageSize})
			if err != nil {
				yield(Listed{}, err)
				return
			}
			for i := range result.Entries {
				if !yield(Listed{&result.Entries[i], result.Now}, nil) {
					return
				}
			}
			if len(result.Entries) < pageSize {
				return
			}
			after = result.Entries[pageSize-1].Place
		}
	}
}

// LookUp returns the holder id of a lock, or fails with [ErrLost].
func (s *Session) LookUp(ctx context.Context, lock, id string) (store.Entry, store.Census, error) {
	result, err := s.Call(ctx, store.LookUp{Lock: lock, ID: id})
	if err != nil {
		return store.Entry{}, store.Census{}, err
	}
	if len(result.Entries) == 0 {
		return store.Entry{}, store.Census{}, notHeld(lock)
	}
	return result.Entries[0], result.Census, nil
}
