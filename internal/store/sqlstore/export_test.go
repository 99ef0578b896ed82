package sqlstore

import (
	"context"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/driver"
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
