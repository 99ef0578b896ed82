package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

var (
	inTransaction = idempotency.WithTransaction()
	// bothTxTypes has each database, and PostgreSQL through each driver.
	bothTxTypes = []sqltest.Kind{sqltest.Postgres, sqltest.PostgresSQL, sqltest.MariaDB, sqltest.SQLite}
)

func TestAChargeAndItsReplyAreCommittedTogetherOrNotAtAll(t *testing.T) {
	eachBank(t, sqltest.All, func(t *testing.T, b *bank) {
		var failing atomic.Bool
		b.serve(b.guard(inTransaction, idempotency.WithStoredStatuses(func(status int) bool { return status != http.StatusTeapot })),
			func(w http.ResponseWriter, r *http.Request, run int32) {
				b.charge(r)
				switch status, _ := strconv.Atoi(idempotency.Key(r.Context())); {
				case !failing.Load():
					created(w, r, run)
				case status == 0:
					panic(http.ErrAbortHandler)
				default:
					w.WriteHeader(status)
				}
			})
		for i, status := range []int{0, http.StatusInternalServerError, http.StatusTooManyRequests, http.StatusTeapot} {
			failing.Store(true)
			b.payAs(strconv.Itoa(status)).want(t, status, "")
			b.wantCharges(i)
			failing.Store(false)
			for range 2 {
				b.payAs(strconv.Itoa(status)).want(t, http.StatusCreated, fmt.Sprint("charge ", 2*i+2))
				b.wantCharges(i + 1)
			}
		}
		failing.Store(true)
		b.payAs("402").want(t, http.StatusPaymentRequired, "")
		if b.wantCharges(5); !b.payAs("402").want(t, http.StatusPaymentRequired, "").isReplay() {
			t.Error("a refusal below 500 was not stored")
		}
		if rows := b.db.Count(t, "SELECT count(*) FROM qlock_replies"); rows != 5 {
			t.Errorf("5 keys left %d rows", rows)
		}
	})
}

func TestFortyKeysWithThreeCopiesEachGetTheirRepliesThroughAPoolOfFour(t *testing.T) {
	eachBank(t, sqltest.All, func(t *testing.T, b *bank) {
		guards := []func(http.Handler) http.Handler{b.guard(inTransaction), b.guard(inTransaction)} // as two routes have
		eitherGuard := func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { guards[rand.IntN(2)](next).ServeHTTP(w, r) })
		}
		b.serve(eitherGuard, func(w http.ResponseWriter, r *http.Request, run int32) {
			b.charge(r)
			giveBack, err := b.pool.Take(r.Context()) // as one that also reads outside its transaction does
			if err != nil {
				t.Error(err)
				return
			}
			giveBack()
			created(w, r, run)
		})
		var replies [40][3]reply
		var clients sync.WaitGroup
		for key := range replies {
			for i := range replies[key] {
				clients.Go(func() { replies[key][i] = b.payAs(strconv.Itoa(key)) })
			}
		}
		clients.Wait()
		for _, copies := range replies {
			for _, got := range copies {
				got.want(t, http.StatusCreated, copies[0].body)
			}
		}
		b.wantRuns(40)
		b.wantCharges(40)
	})
}

func TestWithoutASharedLockTheKeyAloneKeepsASecondCommitOut(t *testing.T) {
	eachBank(t, sqltest.Drivers, func(t *testing.T, b *bank) {
		stalled, g := &shop{T: t, locks: core.NewInMemory()}, newGate()
		defer stalled.locks.Close()
		stalled.serve(idempotency.Open(stalled.locks, b.db.Backend(t), user, inTransaction), func(w http.ResponseWriter, r *http.Request, _ int32) {
			b.charge(r)
			g.handle(w, r, 99)
		})
		b.serve(b.guard(inTransaction), func(w http.ResponseWriter, r *http.Request, run int32) {
			b.charge(r)
			created(w, r, run)
		})
		first := stalled.start()
		testserver.Receive(t, g.entered)
		b.pay().want(t, http.StatusCreated, "charge 1")
		close(g.leave)
		if !testserver.Receive(t, first).want(t, http.StatusCreated, "charge 1").isReplay() {
			t.Error("the loser's reply is no replay")
		}
		b.wantCharges(1)
	})
}

func TestACommitWhoseConfirmationIsLostStillGivesItsReply(t *testing.T) {
	sqltest.Each(t, sqltest.Drivers, func(t *testing.T, db sqltest.Database) {
		db.Exec(t, "CREATE TABLE charges (id varchar(64) NOT NULL)")
		proxied, proxy := db.Proxied(t)
		b := newBank(t, db)
		b.serve(idempotency.Open(b.locks, proxied.Backend(t), user, inTransaction), func(w http.ResponseWriter, r *http.Request, run int32) {
			b.charge(r)
			switch run {
			case 1:
				proxy.CutAfter(map[bool]string{true: "COMMIT", false: "commit"}[db.Kind == sqltest.MariaDB])
			case 2:
				proxy.Cut()
			}
			created(w, r, run)
		})
		if b.payAs("lost").want(t, http.StatusCreated, "charge 1"); proxy.CutPending() {
			t.Error("no confirmation was lost")
		}
		b.payAs("cut").want(t, http.StatusServiceUnavailable, "not_confirmed")
		b.wantCharges(1)
		b.payAs("cut").want(t, http.StatusCreated, "charge 3")
		b.wantCharges(2)
	})
}

func TestAHandlerThatEndsTheTransactionItselfCausesNoSecondChargeOrFalseReceipt(t *testing.T) {
	eachBank(t, bothTxTypes, func(t *testing.T, b *bank) {
		b.serve(b.guard(inTransaction), func(w http.ResponseWriter, r *http.Request, _ int32) {
			tx := b.charge(r)
			defer tx.rollback() //nolint:errcheck // as handlers do by habit
			what, text, _ := strings.Cut(idempotency.Key(r.Context()), "-")
			if what == "commit" && tx.commit() != nil {
				t.Error("the commit failed")
			}
			if text == "panic" {
				panic(http.ErrAbortHandler)
			}
			status, _ := strconv.Atoi(text)
			w.WriteHeader(status)
		})
		for range 2 {
			b.payAs("commit-201").want(t, http.StatusCreated, "")
			b.payAs("rollback-201").want(t, http.StatusServiceUnavailable, "not_confirmed")
			b.payAs("rollback-402").want(t, http.StatusPaymentRequired, "")
			b.wantCharges(1)
		}
		b.wantLog("rolled back by the handler")
		for range 2 {
			b.payAs("commit-500").want(t, http.StatusInternalServerError, "")
			b.payAs("commit-panic")
		}
		if b.db.Kind == sqltest.Postgres { // whose Commit is left to the guard
			b.wantCharges(1)
		} else {
			b.wantCharges(3)
			b.wantLog("committed its transaction itself")
		}
	})
}

func TestAFailedStatementOnPostgreSQLLeavesARefusalTrueAndASuccessUnsent(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.Postgres, sqltest.PostgresSQL}, func(t *testing.T, b *bank) {
		b.serve(b.guard(inTransaction), func(w http.ResponseWriter, r *http.Request, _ int32) {
			if b.charge(r).exec("INSERT INTO charges VALUES (NULL)") != nil {
				status, _ := strconv.Atoi(idempotency.Key(r.Context()))
				w.WriteHeader(status)
			}
		})
		b.payAs("409").want(t, http.StatusConflict, "")
		b.payAs("201").want(t, http.StatusServiceUnavailable, "not_confirmed")
		b.wantCharges(0)
	})
}

func TestNoPartOfAnOversizedReplyIsSentBeforeTheCommit(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.SQLite}, func(t *testing.T, b *bank) {
		large := strings.Repeat("x", 1<<16)
		b.serve(b.guard(inTransaction, idempotency.WithMaxReplySize(100)), func(w http.ResponseWriter, r *http.Request, run int32) {
			tx := b.charge(r)
			fmt.Fprint(w, large)
			if _ = http.NewResponseController(w).Flush(); run == 1 {
				_ = tx.rollback()
			}
		})
		b.pay().want(t, http.StatusServiceUnavailable, "not_confirmed")
		b.pay().want(t, http.StatusOK, large)
		b.pay().want(t, http.StatusInternalServerError, "reply_not_stored")
		b.wantCharges(1)
	})
}

func TestARequestWithNoRecordOfItsOwnStillGetsATransaction(t *testing.T) {
	eachBank(t, bothTxTypes, func(t *testing.T, b *bank) {
		plain, transactional := b.guard(idempotency.WithOptionalKey()), b.guard(inTransaction, idempotency.WithOptionalKey())
		b.serve(func(next http.Handler) http.Handler { return plain(transactional(transactional(next))) },
			func(w http.ResponseWriter, r *http.Request, run int32) {
				if b.charge(r); run == 1 {
					w.WriteHeader(http.StatusBadGateway)
				}
			})
		send(t.Context(), http.MethodPost, b.url, "").want(t, http.StatusBadGateway, "")
		send(t.Context(), http.MethodPost, b.url, "").want(t, http.StatusOK, "")
		for range 2 {
			b.pay().want(t, http.StatusOK, "")
		}
		b.wantCharges(2)
		if rows := b.db.Count(t, "SELECT count(*) FROM qlock_replies"); rows != 1 {
			t.Errorf("one key left %d rows", rows)
		}
	})
}

func TestAnInnerRequestWithAKeyOfItsOwnDoesNotShareTheTransaction(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.Postgres}, func(t *testing.T, b *bank) {
		guard := b.guard(inTransaction)
		inner := map[string]http.Handler{
			"plain": b.guard()(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if _, has := idempotency.Tx[any](r.Context()); has {
					t.Error("work that is recorded apart could be rolled back")
				}
			})),
			"own": guard(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { b.charge(r) })),
		}
		b.serve(guard, func(w http.ResponseWriter, r *http.Request, _ int32) {
			for key, handler := range inner {
				request := httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/inner", nil)
				request.Header.Set("Idempotency-Key", key)
				handler.ServeHTTP(httptest.NewRecorder(), request)
			}
			b.charge(r)
			w.WriteHeader(http.StatusBadGateway)
		})
		for range 2 {
			b.pay().want(t, http.StatusBadGateway, "")
			b.wantCharges(1)
		}
	})
}

func account(*http.Request) (string, error) { return "account:7", nil }

func TestALockOnEitherSideOfTheGuardIsHeldUntilTheCommit(t *testing.T) {
	eachBank(t, sqltest.Drivers, func(t *testing.T, b *bank) {
		if b.db.Kind != sqltest.MariaDB { // where that is the default
			b = newBank(t, b.db.With("default_transaction_isolation=serializable"))
		}
		guard, lock := b.guard(inTransaction), httplock.New(b.locks, account, httplock.WithLock(core.WithWait(testserver.Timeout)))
		for i, nest := range []func(http.Handler) http.Handler{
			func(next http.Handler) http.Handler { return lock(guard(next)) },
			func(next http.Handler) http.Handler {
				return guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					lock(next).ServeHTTP(w, r)
					if info, err := b.locks.Inspect(r.Context(), "account:7"); !info.Locked {
						t.Errorf("before the commit the lock is %+v, %v", info, err)
					}
				}))
			},
		} {
			b.serve(nest, func(_ http.ResponseWriter, r *http.Request, _ int32) {
				var n int
				if err := txOf(r.Context()).count("SELECT count(*) FROM charges", &n); err == nil && n == i { // the balance allows one more
					b.charge(r)
				}
			})
			var clients sync.WaitGroup
			for key := range 6 {
				clients.Go(func() {
					if got := b.payAs(fmt.Sprint(i, "-", key)); got.status != http.StatusOK {
						t.Errorf("got %v", got)
					}
				})
			}
			clients.Wait()
			b.wantCharges(i + 1)
		}
		expect.OK(t, b.locks.Do(t.Context(), "account:7", func(context.Context) error { return nil }, core.WithWait(testserver.Timeout)))
	})
}

func TestALockThatEndsBeforeTheCommitRollsTheWorkBack(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.Postgres}, func(t *testing.T, b *bank) {
		guard, lock := b.guard(inTransaction), httplock.New(b.locks, account)
		for _, nest := range []func(http.Handler) http.Handler{
			guard,
			func(next http.Handler) http.Handler { return lock(guard(next)) },
			func(next http.Handler) http.Handler { return guard(lock(next)) },
		} {
			b.serve(nest, func(w http.ResponseWriter, r *http.Request, run int32) {
				b.charge(r)
				created(w, r, run)
				lease, _ := core.FromContext(r.Context())
				_, _ = b.locks.ForceUnlock(t.Context(), lease.Name())
				<-r.Context().Done()
			})
			b.pay().want(t, http.StatusServiceUnavailable, "not_confirmed")
			b.wantCharges(0)
		}
	})
}

func TestOnSQLiteAWriteThatWouldWaitForItsOwnTransactionIsRefusedAtOnce(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.SQLite}, func(t *testing.T, b *bank) {
		cache := dedupe.Open[string](b.locks, b.pool.Backend, "prices", dedupe.WithRedisTimeout(time.Hour))
		expect.OK(t, cache.Set(t.Context(), "stored", "hit"))
		b.serve(b.guard(inTransaction), func(w http.ResponseWriter, r *http.Request, _ int32) {
			b.charge(r)
			if _, err := b.locks.Acquire(r.Context(), "account:7"); !errors.Is(err, core.ErrRefused) || !strings.Contains(err.Error(), "one writer") {
				t.Errorf("a lock gave %v", err)
			}
			for _, key := range []string{"stored", "missing"} {
				value, _ := cache.Get(r.Context(), key, func(context.Context) (string, error) { return "loaded", nil })
				fmt.Fprint(w, value, ",")
			}
		})
		b.pay().want(t, http.StatusOK, "hit,loaded,")
		b.wantCharges(1)
	})
}

func TestASuccessThatIsRolledBackIsNotSent(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.SQLite}, func(t *testing.T, b *bank) {
		b.serve(b.guard(inTransaction, idempotency.WithStoredStatuses(func(status int) bool { return status == http.StatusOK })),
			func(w http.ResponseWriter, r *http.Request, run int32) {
				b.charge(r)
				created(w, r, run)
			})
		b.pay().want(t, http.StatusServiceUnavailable, "not_confirmed")
		b.wantLog("WithStoredStatuses")
		b.wantCharges(0)
	})
}

func TestAChangeToACacheInATransactionTakesEffectAtItsEnd(t *testing.T) {
	eachBank(t, sqltest.Databases, func(t *testing.T, b *bank) {
		cache := dedupe.Open[string](b.locks, b.pool.Backend, "balances", dedupe.WithRedisTimeout(time.Hour))
		local := core.NewInMemory()
		defer local.Close()
		other := dedupe.NewInMemory[string](local, "balances").Group("g")
		get := func(loaded string) string {
			load := func(context.Context) (string, error) { return loaded, nil }
			one, _ := cache.Get(t.Context(), "k", load)
			two, _ := other.Get(t.Context(), "k", load)
			return one + " " + two
		}
		b.serve(b.guard(inTransaction), func(w http.ResponseWriter, r *http.Request, _ int32) {
			if err := errors.Join(cache.Set(r.Context(), "k", "set"), other.Delete(r.Context(), "k")); err != nil {
				t.Error(err)
			}
			get("old") // as another request would, before the commit
			status, _ := strconv.Atoi(idempotency.Key(r.Context()))
			w.WriteHeader(status)
		})
		for status, want := range map[int]string{http.StatusOK: "set new", http.StatusBadGateway: "new new"} {
			b.payAs(strconv.Itoa(status)).want(t, status, "")
			// On SQLite the first deletion has to wait for the transaction, and can come after the Set.
			if got := get("new"); got != want && (b.db.Kind != sqltest.SQLite || got != "new new") {
				t.Errorf("after a %d the caches have %q", status, got)
			}
		}
	})
}

func TestASlowUploadWithoutAKeyHoldsNoTransaction(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.SQLite}, func(t *testing.T, b *bank) {
		handler := b.guard(inTransaction, idempotency.WithOptionalKey())(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			b.charge(r)
		}))
		body, sender := io.Pipe()
		var slow sync.WaitGroup
		slow.Go(func() { handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", body)) })
		fmt.Fprint(sender, "5")
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
		b.wantCharges(1)
		expect.OK(t, sender.Close())
		slow.Wait()
		b.wantCharges(2)
	})
}

func TestOnSQLiteATransactionNeedsNoLeaseAndACopyInAnotherProcessDoesNotRun(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.SQLite}, func(t *testing.T, b *bank) {
		g, other := newGate(), newBank(t, b.db)
		b.serve(b.guard(inTransaction), g.handle)
		other.serve(other.guard(inTransaction), created)
		first := b.start()
		if _, leased := core.FromContext(testserver.Receive(t, g.entered)); leased {
			t.Error("the handler has a lease, which its own transaction keeps from being renewed")
		}
		copies := []<-chan reply{first, b.start(), other.start()}
		close(g.leave)
		for _, got := range copies {
			testserver.Receive(t, got).want(t, http.StatusCreated, "charge 1")
		}
		b.wantRuns(1)
		other.wantRuns(0)
	})
}

// MySQL rolls a deadlock's victim back, and lets it go on.
func TestOnMySQLAStatementAfterTheServersRollbackIsNotCommitted(t *testing.T) {
	eachBank(t, []sqltest.Kind{sqltest.MariaDB}, func(t *testing.T, b *bank) {
		b.serve(b.guard(inTransaction), func(_ http.ResponseWriter, r *http.Request, run int32) {
			if run == 1 {
				_ = b.charge(r).exec("ROLLBACK")
			}
			b.charge(r)
		})
		b.pay().want(t, http.StatusServiceUnavailable, "not_confirmed")
		b.pay().want(t, http.StatusOK, "")
		b.wantCharges(1)
	})
}
