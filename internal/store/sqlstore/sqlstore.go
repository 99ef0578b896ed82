package sqlstore

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/driver"
)

const (
	// maxPrefix bounds the escaped prefix, which is part of every stored name.
	maxPrefix = 200
	// closeTimeout bounds the wait for the store's goroutines.
	closeTimeout = time.Second
)

// Store implements [store.Store] on a SQL database.
type Store struct {
	config driver.Config
	// clock, if set, replaces the database's. It is for tests.
	clock      store.Clock
	sql        builder
	prefix     string
	dispatcher *dispatch.Dispatcher
	inbox      inbox
	backlog    backlog
	moves      moves
	// A lock of up to wholeLocks records is read whole. In a larger one, ranks are exact up
	// to exactRanks.
	wholeLocks, exactRanks int

	life     context.Context // ends with Close
	stop     context.CancelFunc
	start    sync.Once
	tasks    background.Group
	announce chan struct{}

	// spares hands over the spare connections that are idle.
	spares  chan *spare
	refusal atomic.Pointer[refusal]
	// answers counts the exchanges that the database has completed.
	answers atomic.Uint64

	mu         sync.Mutex
	namespaces []string
}

func newStore(db Database, config driver.Config) (*Store, error) {
	s := &Store{
		config: config, sql: builder{db}, prefix: url.QueryEscape(config.Prefix),
		wholeLocks: store.Batch, exactRanks: store.Batch + 1, announce: make(chan struct{}, 1),
		spares: make(chan *spare),
	}
	if len(s.prefix) > maxPrefix {
		return nil, fmt.Errorf("WithPrefix: the prefix has %d bytes when escaped, and a SQL store allows %d", len(s.prefix), maxPrefix)
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.inbox.store, s.inbox.hurry = s, make(chan struct{}, 1)
	s.backlog.store = s
	config.Dispatch.Done = s.life.Done()
	s.dispatcher = dispatch.New(db.Name(), node{s}, config.Dispatch)
	return s, nil
}

func (s *Store) lockName(name string) string { return s.prefix + ":l:" + name }

func (s *Store) list(kind, name string) string { return s.prefix + kind + shorten(name, maxKey) }

func (s *Store) mailbox(client string) string { return s.list(":c:", client) }

func (s *Store) listeners(namespace string) string { return s.list(":n:", namespace) }

// nameOf returns the stored name that a transaction must lock to apply op.
func (s *Store) nameOf(op store.Op) string {
	switch op := op.(type) {
	case store.LockOp:
		return s.lockName(store.LockName(op))
	case store.Enlist:
		return s.list(":t:", op.Namespace)
	case store.TakeDue:
		return s.list(":t:", op.Namespace)
	case store.Delist:
		return s.list(":t:", op.Namespace)
	case store.PutSummaries:
		return s.list(":o:", string(op.Set))
	case store.ListSummaries:
		return s.list(":o:", string(op.Set))
	default:
		return s.mailbox(s.config.Client)
	}
}

// begin starts the goroutines that a store in use has.
func (s *Store) begin() {
	s.start.Do(func() {
		s.tasks.Go(s.upkeep)
		s.tasks.Go(s.inbox.poll)
		if notifier, ok := s.sql.Database.(Notifier); ok {
			s.tasks.Go(func() { s.inbox.listen(notifier) })
		}
	})
}

// Submit implements [store.Store].
func (s *Store) Submit(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	if _, asks := op.(store.Acquire); asks && isBlockedByTx(ctx, s.sql.Database) {
		done(store.Result{}, fmt.Errorf("%w (%w)", errInTx, store.ErrNotSent))
		return store.Sent{}
	}
	s.begin()
	return s.dispatcher.Submit(dispatch.NewCall(ctx, op, done))
}

// SubmitHere implements [store.Store]. Beside a commit, a switch of goroutines costs nothing.
func (s *Store) SubmitHere(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	return s.Submit(ctx, op, done)
}

// Names implements [store.Store].
func (s *Store) Names(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	const page = 128
	return func(yield func([]string, error) bool) {
		for b, after := s.sql, ""; ; {
			rows, err := s.read(ctx, "SELECT "+b.Hex("name")+" FROM "+b.Table(locksTable)+
				" WHERE "+b.hasPrefix("name", s.lockName(prefix))+" AND name > "+b.text(after)+
				" AND records > 0 ORDER BY name LIMIT "+number(page))
			names := slicex.Map(rows, func(row Row) string { return strings.TrimPrefix(row.text(0), s.lockName("")) })
			if !yield(names, err) || len(rows) < page { // an error comes with no rows
				return
			}
			after = rows[page-1].text(0)
		}
	}
}

// Listen implements [store.Store].
func (s *Store) Listen(namespace string) {
	s.mu.Lock()
	s.namespaces = append(s.namespaces, namespace)
	s.mu.Unlock()
	s.begin()
	background.Signal(s.announce)
}

func (s *Store) listening() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.namespaces)
}

// Close implements [store.Store].
func (s *Store) Close() {
	s.stop()
	s.tasks.Wait(closeTimeout)
}

// backend is a database, or the reason why the arguments give none.
type backend struct {
	db  Database
	err error
}

// NewBackend returns the backend of db, which fails to open if err is not nil.
func NewBackend(db Database, err error) driver.Backend { return driver.Seal(backend{db, err}) }

func (b backend) Open(config driver.Config) (store.Store, error) {
	if b.err != nil {
		return nil, b.err
	}
	return newStore(b.db, config)
}

// databaseOf undoes [NewBackend].
func databaseOf(sealed driver.Backend) (Database, error) {
	d, err := driver.Of(sealed)
	b, _ := d.(backend) // users can have no other
	return b.db, cmp.Or(err, b.err)
}
