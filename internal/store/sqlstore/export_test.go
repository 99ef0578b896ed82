package sqlstore

import (
	"context"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// ReadInPages has the store read whole only locks of up to n records, and keep ranks exact.
func (s *Store) ReadInPages(n int) { s.wholeLocks, s.exactRanks = n, 1000 }

func (s *Store) CleanUp() bool { return s.cleanUp() }

func (t *Table) CleanUp(ctx context.Context) bool { return t.cleanUp(ctx) }

func (t *Table) IsUnprepared() bool { return t.unprepared.Load() }

// StopInside has a client with a liveness timeout lock a name, and do nothing until resume.
func StopInside(tb testing.TB, o Opener, name string, liveness time.Duration) (resume func()) {
	s, err := Open(o, Config{Prefix: "qlock", Dispatch: dispatch.Config{Liveness: liveness, Timeout: liveness}})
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
