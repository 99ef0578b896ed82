// Package memstore keeps locks in one process. It follows the same rules as
// the Redis scripts, step for step, and serves as their oracle in tests.
package memstore

import (
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Backend holds the locks that its stores share.
type Backend struct {
	now func() store.Time

	mu      sync.Mutex
	locks   map[string]*lock
	indexes map[string]index
	clients map[string]*Store
}

// New returns an empty backend. A nil clock means the process's own.
func New(clock func() store.Time) *Backend {
	if clock == nil {
		// Offsets from one reading keep the clock monotonic.
		start := time.Now()
		clock = func() store.Time { return store.Time(start.UnixMicro()).Add(time.Since(start)) }
	}
	return &Backend{now: clock, locks: map[string]*lock{}, indexes: map[string]index{}, clients: map[string]*Store{}}
}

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
func (s *Store) Submit(_ context.Context, op *store.Op, done func(store.Result, error)) {
	result, deliveries := s.backend.apply(op)
	for _, deliver := range deliveries {
		deliver()
	}
	done(result, nil)
}

// apply runs op. It returns the notices apart, for listeners may call back.
func (b *Backend) apply(op *store.Op) (store.Result, []func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := txn{op: op, now: b.now()}
	t.result.State, t.result.Now = store.Absent, t.now

	switch op.Kind {
	case store.Relay:
		deliveries := b.relay(op)
		if len(deliveries) > 0 {
			t.result.State = store.Released
		}
		return t.result, deliveries
	case store.Enlist, store.Claim, store.Delist:
		t.result.Locks = b.applyIndex(op, t.now)
		return t.result, nil
	default:
	}

	if t.lock = b.locks[op.Name]; t.lock == nil {
		t.lock = newLock()
	}
	if op.Kind == store.Inspect {
		t.inspect()
		return t.result, nil
	}
	t.run()
	b.keep(op.Name, t.lock, t.now)

	var deliveries []func()
	for _, n := range t.notices {
		if s := b.clients[n.client]; s != nil {
			id, status := n.request.ID, t.status(n.request)
			deliveries = append(deliveries, func() { s.listener.Notice(id, status) })
		}
	}
	return t.result, deliveries
}

// keep stores l until shortly after its last deadline.
func (b *Backend) keep(name string, l *lock, now store.Time) {
	life := store.Linger
	if n := len(l.deadlines); n > 0 {
		life += l.deadlines[n-1].Deadline().Sub(now)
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

func (b *Backend) relay(op *store.Op) (deliveries []func()) {
	parker := b.clients[op.Wake.Client]
	for _, s := range b.clients {
		if s == parker || parker == nil && slices.Contains(s.namespaces, op.Namespace) {
			deliveries = append(deliveries, func() { s.listener.Relayed(op.Name, *op.Wake) })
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
