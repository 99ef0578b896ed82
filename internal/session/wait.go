package session

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// Forever is a wait without a bound.
	Forever time.Duration = math.MaxInt64
	// cancelTimeout is how long a cancelled waiter stays to learn who holds the lock.
	cancelTimeout = 50 * time.Millisecond
	// minSilence keeps a short wait from failing on a slow reply.
	minSilence = time.Second
)

// An Exit lets a waiter leave the process without giving up, as a parked job does.
// An error from either method ends the wait, and is returned as it is.
type Exit interface {
	// Stay is called when r has joined the line, and says how long it may wait here.
	Stay(ctx context.Context, r *Request, p Progress) (time.Duration, error)
	// StayOn is called after that time, and says how much longer it may, if at all.
	StayOn(r *Request) time.Duration
	// Leave is called when it may not. It returns nil if r no longer waits.
	Leave(ctx context.Context, r *Request, p Progress) error
	// Extension is called when the wait's limit has run out. It returns how much longer it may go on, if at all.
	Extension(ctx context.Context, r *Request, limit time.Duration) time.Duration
}

// Wait is one call's way to one lock.
type Wait struct {
	Lock string
	// Terms are what to ask for. The session sets Client and Liveness.
	Terms store.Terms
	// The wait ends Limit after Start. A Limit of zero tries once.
	Start    time.Time
	Limit    time.Duration
	Observer Observer
	Mode     Mode
	// Exit is nil for a caller that has nowhere else to wait, and so rides out an
	// outage in line. With one, an outage ends the wait.
	Exit Exit
}

// Progress is how far a wait has come.
type Progress struct {
	RequestID string       // of its latest request
	Status    store.Status // the latest that it saw
	// Earlier is for how long it was in line before this call, and Waited is that
	// and the time since. Left is the rest of its Limit.
	Earlier, Waited, Left time.Duration
	// Queued says that the observer has heard it begin to wait.
	Queued bool
	// InLine says that it has been in line, where its first status was Joined.
	InLine bool
	Joined store.Status
}

// Obtain waits until a request holds the lock, on the caller's goroutine. If the
// line or the limit stands in its way, the error is a [*BusyError].
func (s *Session) Obtain(ctx context.Context, wait Wait) (*Request, Progress, error) {
	wait.Terms.Client, wait.Terms.Liveness, wait.Terms.Try = s.client, s.liveness, wait.Terms.Try || wait.Limit == 0
	w := waiter{session: s, wait: wait}
	r, err := w.obtain(ctx)
	var full *BusyError
	if busy, ok := errors.AsType[*BusyError](err); ok && busy.Full && busy.Limit == 0 && wait.Exit == nil && w.seen.RequestID != "" {
		full = busy
	}
	s.admission.leave(w.line, w.lineKey(), r != nil, w.inLine, full)
	return r, w.progress(), err
}

func (w *waiter) obtain(ctx context.Context) (_ *Request, err error) {
	if !w.wait.Terms.Try && ctx.Err() == nil { // a try waits only in a place that it has
		if w.line, err = w.session.admission.enter(ctx, w.lineKey(), w.wait.Start, w.deadline(ctx)); err != nil {
			return nil, err
		}
	}
	for {
		r, err := w.attempt(ctx)
		if w.inLine && w.wait.Exit == nil && errors.Is(err, store.ErrUnavailable) {
			err = w.pause(ctx)
		} else if notYet, ok := errors.AsType[store.NotYetError](err); ok {
			err = w.awaitNewServer(ctx, notYet)
		}
		if !errors.Is(err, errPlaceExpired) {
			return r, err
		}
	}
}

func (w *waiter) lineKey() lineKey {
	return lineKey{w.wait.Lock, w.wait.Terms.Priority, w.wait.Terms.Room}
}

// deadline is when the caller gives up, or zero if it never does or has an exit.
func (w *waiter) deadline(ctx context.Context) time.Time {
	if w.wait.Exit != nil {
		return time.Time{}
	}
	deadline, bounded := ctx.Deadline()
	if w.wait.Limit != Forever && (!bounded || w.wait.Limit < deadline.Sub(w.wait.Start)) {
		return w.wait.Start.Add(w.wait.Limit)
	}
	return deadline
}

// waiter is the state of one Obtain.
type waiter struct {
	session *Session
	wait    Wait
	seen    Progress
	line    *line            // nil until the client is known to have one for the lock
	joining store.Pending    // the Acquire of its latest request
	inLine  bool             // it has had a place
	timeout <-chan time.Time // fires when it must give up or leave
	// extension is what the exit has added to its limit, and final says that it adds no more.
	extension time.Duration
	final     bool
}

func (w *waiter) progress() Progress {
	p := w.seen
	p.Waited, p.Left, p.InLine = p.Earlier+time.Since(w.wait.Start), Forever, w.inLine
	if w.wait.Limit != Forever {
		p.Left = w.wait.Limit + w.extension - p.Waited
	}
	return p
}

// attempt follows one request until it holds the lock or ends.
func (w *waiter) attempt(ctx context.Context) (*Request, error) {
	if ctx.Err() != nil {
		return nil, w.giveUp(nil, ContextError(ctx))
	}
	r, err := w.join(ctx)
	if err != nil {
		return nil, err
	}
	silence := w.silence()
	for stayed := false; ; {
		select {
		case <-r.changed:
			silence = nil
		case <-silence:
			w.joining.Retract()
			r.Withdraw()
			return nil, store.TransientError(fmt.Sprintf("no answer within the wait for %q", r.lock))
		case <-ctx.Done():
			return nil, w.giveUp(r, ContextError(ctx))
		case <-w.timeout:
			if err := w.timeUp(ctx, r); err != nil {
				return nil, err
			}
		}
		switch v := r.View(); {
		case v.Phase == Holding:
			w.see(v.Status)
			return r, nil
		case v.Phase == Ended && ctx.Err() != nil && errors.Is(v.Cause, ctx.Err()):
			return nil, w.giveUp(r, ContextError(ctx)) // the store dropped it for that reason
		case v.Phase == Ended:
			w.joining.Retract()
			r.Withdraw()
			return nil, v.Cause
		case v.Phase == Waiting && !stayed:
			stayed = true
			if err := w.stay(ctx, r, v.Status); err != nil {
				return nil, err
			}
		}
	}
}

// join sends a new request, whose changed channel signals the reply.
func (w *waiter) join(ctx context.Context) (*Request, error) {
	s, terms := w.session, &w.wait.Terms
	r := s.newRequest(w.wait.Lock, s.NewID(), terms.Weight, terms.Limit, w.wait.Observer)
	r.mode, r.machine.hold.wantTTL = w.wait.Mode, terms.TTL
	w.seen.RequestID = r.id
	if supervise := w.wait.Mode.Supervisor; supervise != nil {
		supervise(r)
	}
	if err := s.register(r); err != nil {
		return nil, err
	}
	if w.wait.Exit != nil {
		w.timeout = nil // it was the last request's time to leave
	}
	sent := time.Now()
	op := store.Acquire{Lock: r.lock, ID: r.id, Terms: *terms, Contended: w.line != nil}
	w.joining = s.submit(r.context(ctx), op, true, func(result store.Result, err error) { r.handle(joined{sent, result, err}) })
	return r, nil
}

// silence fires when a wait with a limit has had no first reply for too long. That is no
// outage, since the caller's patience says nothing about the store.
func (w *waiter) silence() <-chan time.Time {
	if w.inLine || w.wait.Exit != nil || w.wait.Limit == 0 || w.wait.Limit == Forever {
		return nil
	}
	return time.After(max(w.progress().Left, minSilence))
}

// see notes a status. The first tells whether the request took over an older place.
func (w *waiter) see(status store.Status) {
	if !w.inLine {
		w.seen.Earlier = max(status.Now.Sub(status.Since)-time.Since(w.wait.Start), 0)
	}
	w.seen.Status = status
}

// stay starts the wait of a request that has joined the line.
func (w *waiter) stay(ctx context.Context, r *Request, status store.Status) error {
	if w.see(status); !w.inLine {
		w.inLine, w.seen.Joined = true, status
	}
	var err error
	if w.line, err = w.session.admission.queued(w.line, w.lineKey(), status.Ahead); err != nil {
		r.Withdraw()
		return err
	}
	stay := Forever
	if w.wait.Exit != nil {
		if stay, err = w.wait.Exit.Stay(ctx, r, w.progress()); err != nil {
			return err
		}
	}
	stay = min(stay, w.left(ctx, r))
	if stay != Forever && w.timeout == nil {
		w.timeout = time.After(stay)
	}
	if stay > 0 && !w.seen.Queued {
		w.seen.Queued = true
		w.wait.Observer.Queued(r)
	}
	return nil
}

// left returns the rest of the limit. If there is none, it asks the exit for more.
func (w *waiter) left(ctx context.Context, r *Request) time.Duration {
	left := w.progress().Left
	if left > 0 || w.wait.Exit == nil || w.final {
		return left
	}
	more := w.wait.Exit.Extension(ctx, r, w.wait.Limit)
	if w.final = more <= 0; !w.final {
		w.extension += more - w.progress().Left
	}
	return more
}

// timeUp ends the wait, by its exit if it has one and time is left. It returns nil
// if the request may stay on, or was granted or lost its place in the meantime.
func (w *waiter) timeUp(ctx context.Context, r *Request) error {
	if w.wait.Exit == nil {
		return w.giveUp(r, nil)
	}
	left := w.left(ctx, r)
	switch more := w.wait.Exit.StayOn(r); {
	case r.View().Phase != Waiting:
		return nil
	case left <= 0:
		return w.giveUp(r, nil)
	case more > 0:
		w.timeout = time.After(min(more, left))
		return nil
	}
	err := w.wait.Exit.Leave(ctx, r, w.progress())
	if err == nil && ctx.Err() != nil {
		return w.giveUp(r, ContextError(ctx))
	}
	return err
}

// pause waits before a waiter whose place expired in an outage tries again.
func (w *waiter) pause(ctx context.Context) error {
	select {
	case <-time.After(min(tick(w.session.liveness), maxPoll)):
		return errPlaceExpired
	case <-ctx.Done():
		return w.giveUp(nil, ContextError(ctx))
	case <-w.timeout:
		return w.giveUp(nil, nil)
	}
}

// awaitNewServer waits until a new server grants locks. That is no time in line, so it
// does not count against the limit, and even a try waits.
func (w *waiter) awaitNewServer(ctx context.Context, notYet store.NotYetError) error {
	select {
	case <-time.After(notYet.Wait):
		w.wait.Start = w.wait.Start.Add(notYet.Wait)
		return errPlaceExpired
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", w.giveUp(nil, ContextError(ctx)), notYet)
	case <-w.session.life.Done():
		return ErrClosed
	}
}

// giveUp withdraws r, if there is one, and returns the error for a wait that
// ended because of cause, or else because of its limit.
func (w *waiter) giveUp(r *Request, cause error) error {
	result := store.Result{Status: w.seen.Status}
	if r != nil {
		w.joining.Retract() // if it has not been sent, it needs no withdrawal
		was := r.End(context.Canceled)
		withdrawal := r.Withdraw()
		if was == Waiting || was == Holding {
			w.inLine = w.inLine || was == Waiting || cause == nil
			timeout := releaseTimeout
			if cause != nil {
				timeout = cancelTimeout
			}
			if got, _ := withdrawal.within(timeout); got.state == store.Released {
				result.Now, result.Ahead, result.Blocker = got.now, got.ahead, got.blocker
				result.Turn, result.Paused = got.turn, got.paused
				// If nothing is in the way any more, the quarantine in which the request
				// joined, if any, has ended together with the wait, and is still its cause.
				if got.turn != 0 || got.ahead > 0 || got.blocker != nil {
					result.QuarantineEnd = got.quarantineEnd
				}
			}
		}
	}
	if !w.inLine {
		return fmt.Errorf("qlock: acquire %q: %w", w.wait.Lock, cause)
	}
	return busy(result, cause)
}
