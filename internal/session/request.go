package session

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// A Watcher is told when a request ends, before that request's release is sent.
// It may be told more than once.
type Watcher interface{ RequestEnded(cause error) }

// An Observer hears what happens to a request that its caller does not see.
type Observer interface {
	// Queued says that a request has begun to wait. It comes on the caller's goroutine.
	Queued(r *Request)
	// Lost says that a hold has ended by none of the client's doing. It must not block.
	Lost(r *Request, cause error)
}

// Request is this client's side of one request to the store. Its methods are safe
// for concurrent use.
type Request struct {
	session       *Session
	observer      Observer
	lock, id      string
	key           string // in Session.requests
	weight, limit int
	mode          Mode
	// changed tells the goroutine that waits for the grant of a new phase.
	changed chan struct{}

	// awaitsRenewal says that the session's renewer has it, whose mutex guards this.
	awaitsRenewal bool
	// granted says that it holds or has held the lock, and is read without the mutex.
	granted atomic.Bool
	// renewal is its latest as a holder.
	renewal atomic.Pointer[store.Pending]

	// Only handle, View and Place take the mutex.
	mu      sync.Mutex
	machine machine
	timer   *time.Timer
}

func (s *Session) newRequest(lock, id string, weight, limit int, observer Observer) *Request {
	return &Request{
		session: s, observer: observer, lock: lock, id: id, weight: weight, limit: limit,
		changed: make(chan struct{}, 1), machine: machine{lock: lock, liveness: s.liveness},
	}
}

// handle is the one way in which a request changes. It steps the machine under
// the mutex, and then does the I/O and the callbacks without it.
func (r *Request) handle(e event) effects {
	r.mu.Lock()
	now := time.Now()
	fx := r.machine.step(e, now)
	if fx.phase == Holding && fx.was != Holding {
		r.granted.Store(true)
	}
	justEnded := fx.phase == Ended && fx.was != Ended
	// The timer is set under the mutex, or an older setting could replace a newer one.
	switch {
	case justEnded && r.timer != nil:
		r.timer.Stop()
	case justEnded, fx.alarm.IsZero():
	case r.timer == nil:
		r.timer = time.AfterFunc(fx.alarm.Sub(now), func() { r.handle(timerFired{}) })
	default:
		r.timer.Reset(fx.alarm.Sub(now))
	}
	r.mu.Unlock()

	for _, w := range fx.watchers {
		w.RequestEnded(fx.cause)
	}
	if justEnded {
		r.session.unregister(r)
		if renewal := r.renewal.Load(); renewal != nil {
			(*renewal).Retract()
		}
	}
	if fx.phase != fx.was && fx.was != Holding {
		background.Signal(r.changed)
	}
	if fx.lost {
		r.observer.Lost(r, fx.cause)
	}
	if fx.revoked && r.mode.Supervisor == nil {
		// The watchers have cancelled the work's context. Work that hangs would never
		// release, and is what a forced unlock is for.
		r.Release(ReleaseOptions{})
	}
	switch {
	case !fx.renew:
	case fx.phase == Holding:
		r.renewHold(now)
	default:
		r.session.renewer.add(r, fx.urgent)
	}
	return fx
}

// context returns the context in which to submit one of the request's operations.
func (r *Request) context(parent context.Context) context.Context {
	if r.mode.BestEffort {
		return store.BestEffort(parent)
	}
	return parent
}

// renewHold sends a holder's renewal, unless the last one is still in the queue. A new
// one would start at the back, and under load might never get to the front.
func (r *Request) renewHold(sent time.Time) {
	if last := r.renewal.Load(); last != nil && (*last).IsQueued() {
		return
	}
	r.renewal.Store(new(r.session.Submit(r.context(context.Background()), store.Renew{Lock: r.lock, ID: r.id}, func(result store.Result, err error) {
		r.renewed(sent, &result, err)
	})))
}

func (r *Request) renewed(sent time.Time, result *store.Result, err error) {
	if err == nil {
		r.handle(replied{sent, *result})
	} else {
		r.handle(renewalFailed{sent, err})
	}
}

// View is a request's state at one moment.
type View struct {
	Phase  Phase
	Status store.Status // the latest from the store
	Cause  error        // why it ended
	// Granted is when it learnt of its grant.
	Granted time.Time
	// Expires is when a timed holder stops, on the local clock.
	Expires time.Time
	// SafeUntil is a time before which the store passes a holder's lock to nobody, unless
	// it is released or detached.
	SafeUntil time.Time
	// At Sent on the local clock, the store's read Stamp or less.
	Sent  time.Time
	Stamp store.Time
}

// View returns the request's state.
func (r *Request) View() View {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := &r.machine
	return View{
		Phase: m.phase, Status: m.status, Cause: m.cause,
		Granted: m.hold.granted, Expires: m.hold.expires, SafeUntil: m.safeUntil(),
		Sent: m.renewal.sent, Stamp: m.renewal.stamp,
	}
}

// Arrival has the fields of a [store.Result] that are for the Acquire of a job.
type Arrival struct {
	Place           string
	Missed, Excused bool
}

// Arrival returns those of the request's own.
func (r *Request) Arrival() Arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.machine.arrival
}

// Lock returns the name of the request's lock.
func (r *Request) Lock() string { return r.lock }

// ID returns the id that the store knows the request by.
func (r *Request) ID() string { return r.id }

// Share returns the weight and the limit that it asked for.
func (r *Request) Share() (weight, limit int) { return r.weight, r.limit }

// End gives the request up for cause, unless it has ended, and returns its phase
// before. It stops the renewals, but sends no release.
func (r *Request) End(cause error) Phase { return r.handle(ended{cause}).was }

// Recheck has the store asked for the request's true state.
func (r *Request) Recheck() { r.handle(rechecked{}) }

// Watch has w told when the request ends, or returns why it has ended already.
func (r *Request) Watch(w Watcher) error { return r.handle(watched{w}).cause }

// Unwatch undoes Watch.
func (r *Request) Unwatch(w Watcher) { r.handle(unwatched{w}) }

// Leave applies op, which either takes a waiter out of the line and replies with
// the state gone, or else renews it. It reports whether the waiter left.
func (r *Request) Leave(ctx context.Context, op store.LockOp, gone store.State) (bool, error) {
	sent := time.Now()
	result, err := r.session.Call(ctx, op)
	switch {
	case err != nil:
		return false, err
	case result.State == gone:
		r.handle(handedOver{})
	default:
		r.handle(replied{sent, result})
	}
	return result.State == gone, nil
}

// Mode has the settings of a request that only qlock's own packages can give.
type Mode struct {
	// BestEffort is for a lock that only saves work, so that a second holder does no
	// harm. It is granted during a quarantine too.
	BestEffort bool
	// Supervisor is for work that does not stop with its context, such as another process.
	// It is called with each new request. A revocation of that is confirmed only by its
	// release, which must come before [View.SafeUntil].
	Supervisor func(*Request)
}

// WithMode returns an option of the type O, which is core.Option. That type's parameter is
// not exported, so this reaches it by its method.
func WithMode[O ~func(P), P interface{ SetMode(Mode) }](mode Mode) O {
	return func(options P) { options.SetMode(mode) }
}
