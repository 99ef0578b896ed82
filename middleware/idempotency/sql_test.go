package idempotency_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

// bank is a shop with its replies, its locks and a table of charges on one pool of 4 connections.
type bank struct {
	*shop
	db   sqltest.Database
	pool sqltest.Pool
	logs *observer.ObservedLogs
}

// eachBank runs test on a bank that does not serve yet.
func eachBank(t *testing.T, kinds []sqltest.Kind, test func(*testing.T, *bank)) {
	sqltest.Each(t, kinds, func(t *testing.T, db sqltest.Database) {
		db.Exec(t, "CREATE TABLE charges (id varchar(64) NOT NULL)")
		test(t, newBank(t, db))
	})
}

func newBank(t *testing.T, db sqltest.Database) *bank {
	sink, logs := observer.New(zap.WarnLevel)
	b := &bank{shop: &shop{T: t}, db: db, pool: db.Pool(t, 4), logs: logs}
	// A busy machine must not look like an outage.
	b.locks = b.pool.Client(t, core.WithLogger(zap.New(sink)), core.WithLivenessTimeout(time.Hour), core.WithBreaker(core.Breaker{Timeout: testserver.Timeout}))
	return b
}

func (b *bank) guard(opts ...idempotency.Option) func(http.Handler) http.Handler {
	return idempotency.Open(b.locks, b.pool.Backend, user, append([]idempotency.Option{patient}, opts...)...)
}

func (b *bank) payAs(key string) reply {
	return send(b.Context(), http.MethodPost, b.url+"/pay", "5 EUR", "Idempotency-Key", key)
}

func (b *bank) wantCharges(want int) {
	b.Helper()
	if got := b.db.Count(b, "SELECT count(*) FROM charges"); got != want {
		b.Errorf("%d charges were made, want %d", got, want)
	}
}

func (b *bank) wantLog(text string) {
	b.Helper()
	if logged := fmt.Sprint(b.logs.All()); !strings.Contains(logged, text) {
		b.Errorf("the log lacks %q: %s", text, logged)
	}
}

// anyTx is the request's transaction, whatever its driver.
type anyTx struct {
	exec             func(statement string) error
	count            func(query string, into *int) error
	commit, rollback func() error
}

func txOf(ctx context.Context) anyTx {
	if tx, ok := idempotency.Tx[pgx.Tx](ctx); ok {
		return anyTx{
			exec:   func(statement string) error { _, err := tx.Exec(ctx, statement); return err },
			count:  func(query string, into *int) error { return tx.QueryRow(ctx, query).Scan(into) },
			commit: func() error { return tx.Commit(ctx) }, rollback: func() error { return tx.Rollback(ctx) },
		}
	}
	tx, ok := idempotency.Tx[*sql.Tx](ctx)
	if !ok {
		panic(errors.New("the request has no transaction"))
	}
	return anyTx{
		exec:   func(statement string) error { _, err := tx.ExecContext(ctx, statement); return err },
		count:  func(query string, into *int) error { return tx.QueryRowContext(ctx, query).Scan(into) },
		commit: tx.Commit, rollback: tx.Rollback,
	}
}

// charge adds a row in the request's transaction.
func (b *bank) charge(r *http.Request) anyTx {
	tx := txOf(r.Context())
	if err := tx.exec("INSERT INTO charges VALUES ('" + idempotency.ID(r.Context()) + "')"); err != nil {
		b.Errorf("charge: %v", err)
	}
	return tx
}

func TestOnSQLEachOutcomeIsRecordedAsOnRedis(t *testing.T) {
	eachBank(t, sqltest.All, func(t *testing.T, b *bank) {
		large := strings.Repeat("\x00\xff'\\", 1<<17)
		b.serve(b.guard(), func(w http.ResponseWriter, r *http.Request, run int32) {
			if _, has := idempotency.Tx[any](r.Context()); has {
				t.Error("the handler has a transaction")
			}
			switch key := idempotency.Key(r.Context()); {
			case key == "panic":
				panic(http.ErrAbortHandler)
			case key == "busy" && run == 1:
				w.WriteHeader(http.StatusTooManyRequests)
			case key == "large":
				fmt.Fprint(w, large)
			default:
				created(w, r, run)
			}
		})
		b.payAs("busy").want(t, http.StatusTooManyRequests, "")
		b.payAs("panic").want(t, 0, "")
		for i := range 2 {
			b.payAs("busy").want(t, http.StatusCreated, "charge 3")
			b.payAs("panic").want(t, http.StatusInternalServerError, "outcome_unknown")
			if got := b.payAs("large").want(t, http.StatusOK, large); got.isReplay() != (i == 1) {
				t.Errorf("reply %d has %v", i, got.header)
			}
		}
		send(t.Context(), http.MethodPost, b.url+"/pay", "500 EUR", "Idempotency-Key", "busy").want(t, http.StatusUnprocessableEntity, "key_reused")
		b.wantRuns(4)
	})
}

func TestOnSQLAnExpiredRecordsKeyIsNew(t *testing.T) {
	eachBank(t, sqltest.Databases, func(t *testing.T, b *bank) {
		for i, opts := range [][]idempotency.Option{nil, {idempotency.WithTransaction()}} {
			b.serve(b.guard(opts...), created)
			for run := 2*i + 1; run <= 2*i+2; run++ {
				b.pay().want(t, http.StatusCreated, fmt.Sprint("charge ", run))
				b.pay().want(t, http.StatusCreated, fmt.Sprint("charge ", run))
				b.db.Exec(t, "UPDATE qlock_replies SET expires = 1")
			}
		}
	})
}

func TestWithoutItsTableTheGuardRunsNothingAndLogsWhatToRun(t *testing.T) {
	eachBank(t, sqltest.Databases, func(t *testing.T, b *bank) {
		b.db.Exec(t, "DROP TABLE qlock_replies")
		b.serve(b.guard(idempotency.WithTransaction()), created)
		b.pay().want(t, http.StatusServiceUnavailable, "unavailable")
		b.wantLog(`"qlock migrate"`)
		expect.OK(t, b.db.Migrate(t.Context()))
		b.pay().want(t, http.StatusCreated, "charge 1")
	})
}

func TestOneCopyOfAProcessWaitsForTheLockAndAllGetTheReply(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.MariaDB}, func(t *testing.T, b *bank) {
		g, turns := newGate(), new(atomic.Int32)
		b.locks = b.pool.Client(t, core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventAcquired {
				turns.Add(1)
			}
		})))
		b.serve(b.guard(), g.handle)
		copies := make([]<-chan reply, 200)
		for i := range copies {
			copies[i] = b.start()
		}
		testserver.Receive(t, g.entered)
		awaitLine(t, b.locks, 1)
		close(g.leave)
		for _, got := range copies {
			testserver.Receive(t, got).want(t, http.StatusCreated, "charge 1")
		}
		if turns.Load() > 10 { // a few may have read the record just before the reply was stored
			t.Errorf("the lock was taken %d times", turns.Load())
		}
	})
}

func TestAReplyThatMySQLWouldNotTakeCountsAsOversized(t *testing.T) {
	t.Parallel()
	b := newBank(t, sqltest.MariaDB.StartAlone(t, "--max-allowed-packet=1M"))
	large := strings.Repeat("x", 600<<10)
	b.serve(b.guard(idempotency.WithTransaction()), func(w http.ResponseWriter, _ *http.Request, _ int32) { fmt.Fprint(w, large) })
	b.pay().want(t, http.StatusOK, large)
	b.pay().want(t, http.StatusInternalServerError, "reply_not_stored")
}
