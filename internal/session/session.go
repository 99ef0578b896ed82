// Package session has one client's requests: it sends them, renews them, and ends
// each at its deadline whatever the store does.
//
// A [Request] owns one request's state, and changes it only by passing an event
// to the machine in machine.go. [Session.Obtain] is the caller's side: it waits
// for a grant, and makes a new request whenever it has to join the line again.
package session

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// closeTimeout is how long Close waits for withdrawals and wakes that make no progress.
const closeTimeout = time.Second

// Handler takes what a session learns that is about none of its requests. Its
// methods must not block.
type Handler interface {
	// Wake passes on a wake that came with the result of an operation.
	Wake(lock string, wake store.Wake)
	// Upcoming passes on the [store.Result.Upcoming] of an operation applied at now,
	// unless that is a Check, whose sender sees to it.
	Upcoming(lock string, next store.Upcoming, now store.Time)
	// Relayed and Breaker are those of [store.Listener].
	Relayed(lock string, wake store.Wake)
	Breaker(node, state string)
	// Refused reports a lasting refusal of an operation that writes. The lock's name
	// is empty for an operation that is not on one.
	Refused(lock string, err error)
}

// Session is one client's dealings with a store.
type Session struct {
	client   string
	liveness time.Duration
	store    store.Store
	handler  Handler
	lastID   atomic.Uint64

	life  context.Context // ends with Close
	stop  context.CancelFunc
	tasks background.Group

	renewer   renewer
	admission admission
	// tickingWaiters says that a tick is going through the requests that are not holders.
	tickingWaiters atomic.Bool

	mu       sync.Mutex
	requests map[string]*Request // those that have not ended, by key
	ticker   *time.Timer         // runs while there are any
}

// Config sets up a [Session].
type Config struct {
	Client   string
	Liveness time.Duration
	// MaxWaiters bounds the callers that wait for locks.
	MaxWaiters int
	Handler    Handler
}

// New returns the session of a client, on the store that open returns.
func New(config Config, open func(store.Listener) (store.Store, error)) (*Session, error) {
	s := &Session{client: config.Client, liveness: config.Liveness, handler: config.Handler, requests: map[string]*Request{}}
	s.renewer = renewer{session: s, locks: map[string]*renewals{}}
	s.admission = admission{session: s, limit: config.MaxWaiters, lines: map[lineKey]*line{}}
	var err error
	if s.store, err = open(listener{config.Handler, s}); err != nil {
		return nil, err
	}
	s.life, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Close ends every request with [ErrClosed], and withdraws those that wait. It
// releases no holder, since work may still be running under it.
func (s *Session) Close() {
	s.mu.Lock()
	s.stop()
	if s.ticker != nil {
		s.ticker.Stop()
	}
	s.mu.Unlock()
	s.tasks.Stop()

	for _, r := range slices.Concat(s.snapshot()) {
		if was := r.End(ErrClosed); was == Joining || was == Waiting {
			r.Withdraw()
		}
	}
	s.store.Close()
	s.tasks.Wait(closeTimeout)
}

// Context returns a context that Close ends.
func (s *Session) Context() context.Context { return s.life }

// Closed reports whether Close was called.
func (s *Session) Closed() bool { return s.life.Err() != nil }

// Client returns the id of the session's client.
func (s *Session) Client() string { return s.client }

// Liveness returns how long the client's requests outlive their last renewal.
func (s *Session) Liveness() time.Duration { return s.liveness }

// Store returns the store, for what is not an operation.
func (s *Session) Store() store.Store { return s.store }

// Tasks returns the background work that Close stops and waits for.
func (s *Session) Tasks() *background.Group { return &s.tasks }

// NewID returns an id that no other request or operation has.
func (s *Session) NewID() string {
	var buf [40]byte
	return string(strconv.AppendUint(append(append(buf[:0], s.client...), '.'), s.lastID.Add(1), 36))
}

// IsID reports whether text has only the characters that NewID uses, and so is
// safe to send as one.
func IsID(text string) bool {
	return text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789.") == ""
}

// register has r renewed and notified until it ends.
func (s *Session) register(r *Request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Closed() {
		return ErrClosed
	}
	r.key = r.id
	if s.requests[r.key] != nil {
		r.key = s.NewID() // a lease was resumed twice, and the second learns by its renewals alone
	}
	s.requests[r.key] = r
	if s.ticker == nil {
		s.ticker = time.AfterFunc(tick(s.liveness), s.renewDue)
	}
	return nil
}

func (s *Session) unregister(r *Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.requests, r.key)
}

// snapshot returns the requests that have not ended. The holders come apart, since a
// late renewal costs a holder its lease, and must not wait for thousands of waiters.
func (s *Session) snapshot() (holders, others []*Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others = make([]*Request, 0, len(s.requests))
	for _, r := range s.requests {
		if r.granted.Load() {
			holders = append(holders, r)
		} else {
			others = append(others, r)
		}
	}
	return holders, others
}

// tick is the period at which requests are renewed if due. One timer for all of
// them lets those that fall due together share a batch.
func tick(liveness time.Duration) time.Duration { return liveness / 12 }

func (s *Session) renewDue() {
	s.mu.Lock()
	if len(s.requests) == 0 || s.Closed() {
		s.ticker = nil
	} else {
		s.ticker.Reset(tick(s.liveness))
	}
	s.mu.Unlock()

	holders, others := s.snapshot()
	s.renewer.gather(func() {
		tell(holders, ticked{})
		// On a busy CPU the waiters can take longer than a tick. Ticks that piled up
		// behind them would make it busier still.
		if s.tickingWaiters.CompareAndSwap(false, true) {
			tell(others, ticked{})
			s.tickingWaiters.Store(false)
		}
	})
}

func tell(requests []*Request, e event) {
	for _, r := range requests {
		r.handle(e)
	}
}

// listener is the session as its store sees it. Relayed and Breaker go straight to the handler.
type listener struct {
	Handler
	session *Session
}

func (l listener) Notify(id string, status store.Status) {
	l.session.mu.Lock()
	r := l.session.requests[id]
	l.session.mu.Unlock()
	if r != nil {
		r.handle(notified{status})
	}
}

func (l listener) Resync() {
	l.session.renewer.gather(func() { tell(slices.Concat(l.session.snapshot()), rechecked{}) })
}

func (l listener) HasHolders() bool {
	l.session.mu.Lock()
	defer l.session.mu.Unlock()
	for _, r := range l.session.requests {
		if r.granted.Load() {
			return true
		}
	}
	return false
}
