package tutorial

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// lockLedger reports the lock under which each balance is written, or "".
type lockLedger chan string

func (lockLedger) Balance(context.Context, int) (int, error) { return 0, nil }

func (l lockLedger) SetBalance(ctx context.Context, _, _ int) error {
	name := ""
	if lease, ok := core.FromContext(ctx); ok {
		name = lease.Name()
	}
	l <- name
	return nil
}

func TestTheAsynqServiceIsGuardedAndObserved(t *testing.T) {
	t.Parallel()
	rdb := redis.NewClient(&redis.Options{Addr: testserver.StartRedis(t).Addr})
	defer rdb.Close()
	admin, ledger := http.NewServeMux(), make(lockLedger, 1)
	locks, err := observedLocks(rdb, admin)
	expect.OK(t, err)
	defer locks.Close()
	srv, err := startAsynq(locks, rdb, ledger)
	expect.OK(t, err)
	defer srv.Shutdown()

	_, err = asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("charge", []byte(`{"account_id": 7}`)))
	expect.OK(t, err)
	if name := <-ledger; name != "account:7" {
		t.Errorf("the charge ran under %q", name)
	}

	page := httptest.NewRecorder()
	expect.OK(t, locks.Do(t.Context(), "account:8", func(ctx context.Context) error {
		admin.ServeHTTP(page, httptest.NewRequestWithContext(ctx, http.MethodGet, "/locks?lock=account:8", nil))
		return nil
	}))
	if !strings.Contains(page.Body.String(), "billing") {
		t.Errorf("the dashboard does not name the holder:\n%s", page.Body)
	}
}

func TestTheRiverServiceIsGuarded(t *testing.T) {
	t.Parallel()
	ctx, ledger := context.Background(), make(lockLedger, 1)
	pool, err := pgxpool.New(ctx, testserver.PostgresDatabase(t))
	expect.OK(t, err)
	defer pool.Close()
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), nil)
	expect.OK(t, err)
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	expect.OK(t, err)
	locks, err := openLocks(ctx, pool)
	expect.OK(t, err)
	defer locks.Close()
	client, err := newRiver(locks, pool, ledger)
	expect.OK(t, err)

	_, err = client.Insert(ctx, Charge{AccountID: 7}, nil)
	expect.OK(t, err, client.Start(ctx))
	if name := <-ledger; name != "account:7" {
		t.Errorf("the charge ran under %q", name)
	}
	expect.OK(t, client.Stop(ctx))
}
