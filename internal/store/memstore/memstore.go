// Package memstore keeps locks in one process, under the rules of package queue.
// It backs the in-memory client, and is the oracle for the Redis script in tests.
package memstore

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// Backend holds the locks that its stores share.
type Backend struct {
	clock store.Clock

	mu      sync.Mutex
	locks   map[string]*lock
	indexes map[string]index
	clients map[string]*Store

	summaries map[store.SummarySet]summaries
}

// lock is one lock's records, and when it is forgotten.
type lock struct {
	*queue.Memory
	expires time.Time
	expiry  *time.Timer
}

// New returns an empty backend. A nil clock means the process's own.
func New(clock store.Clock) *Backend {
	if clock == nil {
		clock = processClock(time.Now())
	}
	return &Backend{summaries: map[store.SummarySet]summaries{}, clock: clock, locks: map[string]*lock{}, indexes: map[string]index{}, clients: map[string]*Store{}}
}

// processClock counts from one reading of the wall clock, and so never steps back.
type processClock time.Time

func (c processClock) Now() store.Time {
	return store.Time(time.Time(c).UnixMicro()).Add(time.Since(time.Time(c)))
}

// QuarantineLeft is zero, since memory is lost only along with every holder.
func (processClock) QuarantineLeft() time.Duration { return 0 }

// Store is one client's view of a [Backend].
type Store struct {
	backend    *Backend
	client     string
	listener   store.Listener
	namespaces []string // guarded by backend.mu
}

// Open returns the store of the given client.
func (b *Backend) Open(client string, listener store.Listener) *Store {
	s := &Store{backend: b, client: client, listener: listener}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clients[client] = s
	return s
}

// Submit implements [store.Store].
func (s *Store) Submit(_ context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	result, deliveries := s.backend.apply(op)
	for _, deliver := range deliveries {
		deliver()
	}
	done(result, nil)
	return store.Sent{}
}

// SubmitHere implements [store.Store].
func (s *Store) SubmitHere(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	return s.Submit(ctx, op, done)
}

// apply runs op. It returns the deliveries to listeners apart, since a listener
// may call back, and so must not run under the mutex.
func (b *Backend) apply(op store.Op) (result store.Result, deliveries []func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.clock.Now()
	result.State, result.Now = store.Absent, now
	switch op := op.(type) {
	case store.LockOp:
		return b.applyToLock(op, now)
	case store.Relay:
		deliveries = b.relay(op)
		result.Heard = len(deliveries) > 0
	case store.Enlist:
		b.index(op.Namespace).enlist(op, now)
	case store.Delist:
		b.index(op.Namespace).delist(op)
	case store.TakeDue:
		ix := b.index(op.Namespace)
		result.Due, result.Crowded = ix.takeDue(op, now), len(ix) > store.IndexCrowd
	case store.PutSummaries:
		set := b.summaries[op.Set]
		result.Summaries = set.put(op, now)
		b.summaries[op.Set] = set
	case store.ListSummaries:
		result.Summaries, result.Cursor = b.summaries[op.Set].list(op)
	}
	return result, deliveries
}

func (b *Backend) applyToLock(op store.LockOp, now store.Time) (_ store.Result, deliveries []func()) {
	l := b.locks[store.LockName(op)]
	if l == nil {
		l = &lock{Memory: queue.NewMemory()}
	}
	at := queue.Moment{Now: now}
	if left := b.clock.QuarantineLeft(); left > 0 {
		at.QuarantineEnd = now.Add(left)
	}
	result, notifications := queue.Apply(l, op, at)
	switch op.(type) {
	case store.Inspect, store.LookUp: // a read does not keep a lock alive
	default:
		b.keep(store.LockName(op), l, now)
	}
	for _, n := range notifications {
		if s := b.clients[n.Client]; s != nil {
			deliveries = append(deliveries, func() { s.listener.Notify(n.ID, n.Status) })
		}
	}
	return result, deliveries
}

// keep stores l until shortly after its last deadline.
func (b *Backend) keep(name string, l *lock, now store.Time) {
	life := store.Linger
	if last := l.LastDeadline(); last != 0 {
		life += last.Sub(now)
	}
	l.expires = time.Now().Add(life)
	if l.expiry != nil {
		l.expiry.Reset(life)
		return
	}
	b.locks[name] = l
	l.expiry = time.AfterFunc(life, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		// The timer may have fired just before a Reset.
		if b.locks[name] == l && !time.Now().Before(l.expires) {
			delete(b.locks, name)
		}
	})
}

func (b *Backend) relay(op store.Relay) (deliveries []func()) {
	parker := b.clients[op.Wake.Client]
	for _, s := range b.clients {
		if s == parker || parker == nil && slices.Contains(s.namespaces, op.Namespace) {
			deliveries = append(deliveries, func() { s.listener.Relayed(op.Lock, op.Wake) })
		}
	}
	return deliveries
}

// Names implements [store.Store].
func (s *Store) Names(_ context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		var names []string
		s.backend.mu.Lock()
		for name := range s.backend.locks {
			if strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
		s.backend.mu.Unlock()
		for batch := range slices.Chunk(names, store.Batch) {
			if !yield(batch, nil) {
				return
			}
		}
	}
}

// Listen implements [store.Store].
func (s *Store) Listen(namespace string) {
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	s.namespaces = append(s.namespaces, namespace)
}

// Check implements [store.Store]. Memory has no settings to get wrong.
func (s *Store) Check(context.Context) ([]store.Finding, error) { return nil, nil }

// Close implements [store.Store].
func (s *Store) Close() {
	s.backend.mu.Lock()
	defer s.backend.mu.Unlock()
	delete(s.backend.clients, s.client)
}
