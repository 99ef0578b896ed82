package sqlstore

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/driver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Open returns the store of b. A clock that is not nil replaces the database's.
func Open(b driver.Backend, config driver.Config, clock store.Clock) (*Store, error) {
	db, err := databaseOf(b)
	if err != nil {
		return nil, err
	}
	s, err := newStore(db, config)
	if err == nil {
		s.clock = clock
	}
	return s, err
}

// ReadInPages has the store read whole only locks of up to n records, and keep ranks exact.
func (s *Store) ReadInPages(n int) { s.wholeLocks, s.exactRanks = n, 1000 }

func (s *Store) CleanUp() bool { return s.cleanUp() }

func (s *Store) Announce() { s.announceNamespaces() }

// ApplyAfter applies op in a transaction that calls meanwhile once it has read the lock.
func (s *Store) ApplyAfter(meanwhile func(), op store.Op) error {
	name := s.nameOf(op)
	return s.transact([]string{name}, func(t *txn) {
		meanwhile()
		t.apply(t.locks[name], op)
	})
}

func (t *Table) CleanUp(ctx context.Context) bool { return t.cleanUp(ctx) }

func (t *Table) IsUnprepared() bool { return t.unprepared.Load() }

// StopInside has a client with a liveness timeout lock a name, and do nothing until resume.
func StopInside(tb testing.TB, b driver.Backend, name string, liveness time.Duration) (resume func()) {
	s, err := Open(b, driver.Config{Prefix: "qlock", Dispatch: dispatch.Config{Liveness: liveness, Timeout: liveness}}, nil)
	if err != nil {
		tb.Fatal(err)
	}
	inside, resumed, ended := make(chan bool), make(chan bool), make(chan bool)
	go func() {
		defer close(ended)
		_ = s.newTxn(context.Background(), usual).do([]string{s.lockName(name)}, time.Minute, func(*txn) {
			close(inside)
			<-resumed
		})
	}()
	testserver.Receive(tb, inside)
	return func() {
		close(resumed)
		<-ended
	}
}

// IndexEntriesRead returns how many PostgreSQL reads for op, which it rolls back.
func (s *Store) IndexEntriesRead(tb testing.TB, op store.Op) int {
	t, total := s.newTxn(tb.Context(), usual), 0
	count := func(sign int) Statement {
		return Statement{SQL: "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_stat_user_indexes", Scan: func(row Row) {
			total += sign * int(row.time(0))
		}}
	}
	t.conn, t.err = s.connect(t.ctx, usual)
	expect.OK(tb, t.err)
	t.conn = rolledBack{t.conn, count(-1), count(1)}
	defer t.conn.Close(false)
	c := &call{Call: dispatch.NewCall(t.ctx, op, nil), name: s.nameOf(op)}
	t.begin([]string{c.name}, time.Minute)
	t.prefetch([]*call{c})
	t.apply(t.locks[c.name], op)
	t.commit()
	expect.OK(tb, t.err)
	return total
}

// rolledBack runs a query at each end of a transaction, which it does not commit.
type rolledBack struct {
	Conn
	first, last Statement
}

func (r rolledBack) Run(ctx context.Context, statements []Statement) error {
	switch last := len(statements) - 1; {
	case strings.HasPrefix(statements[0].SQL, "BEGIN"):
		statements = slices.Insert(statements, 1, r.first)
	case statements[last].SQL == "COMMIT":
		statements = append(statements[:last], r.last, Statement{SQL: "ROLLBACK"})
	}
	return r.Conn.Run(ctx, statements)
}
