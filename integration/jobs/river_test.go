package jobs

import (
	"context"
	"database/sql"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

func TestRiverWithoutNotificationsWarnsOnceAndTakesTurns(t *testing.T) {
	remedies := map[fleet.Backend]string{fleet.RiverSQL: "driver with a listener", fleet.RiverPgBouncer: "pool_mode"}
	each(t, []fleet.Backend{fleet.RiverSQL, fleet.RiverPgBouncer}, func(r *rig) {
		sink, logs := observer.New(zap.WarnLevel)
		release := r.hold("a")
		r.serve(fleet.Server{Locks: r.locks(core.WithLogger(zap.New(sink))), Parking: []core.ParkOption{longGrace}, Unconfigured: true})
		jobs := fleet.Series("a", 4, work)
		r.park(jobs...)
		release()
		r.tookTurns(jobs...)
		r.startedInOrder(jobs...)

		testserver.Eventually(r, "a warning", func() bool { return logs.FilterMessageSnippet("FetchPollInterval").Len() > 0 })
		if all := logs.FilterMessageSnippet("River").All(); len(all) != 1 || !strings.Contains(all[0].Message, remedies[r.backend]) {
			r.Errorf("logged %v, want one warning that names the remedy", logs.All())
		}
	})
}

func TestOrderHoldsWhenTheMiddlewareHasAnotherDriverThanTheClient(t *testing.T) {
	t.Parallel()
	o := newOrderedRig(newRig(t, fleet.River, testserver.StartRedis(t)), fleet.Server{})
	jobs := named("a", "b", "c")
	jobs[0].Delay = time.Hour
	o.add(jobs...)

	db, err := sql.Open("pgx", o.addr)
	expect.OK(o, err)
	defer db.Close()
	pool, err := pgxpool.New(t.Context(), o.addr)
	expect.OK(o, err)
	defer pool.Close()
	locks := o.locks()
	defer locks.Close()
	mw := riverlock.New(locks, riverdatabasesql.New(db), riverlock.ArgsField("", "key"), riverlock.WithPolicy(core.PolicyOrdered))
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[fleet.Job]) error {
		o.Begin(job.Args)()
		return nil
	}))
	client, err := river.NewClient(riverpgxv5.New(pool), mw.Configure(&river.Config{
		Logger: slog.New(slog.DiscardHandler), Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4}},
	}))
	expect.OK(o, err)
	expect.OK(o, client.Start(context.Background()))
	defer func() { expect.OK(o, client.Stop(context.Background())) }()

	o.await(fleet.Parked, jobs[1:]...)
	expect.OK(o, o.system.Retry(t.Context(), "a"))
	o.ranOnce(jobs...)
	o.startedInOrder(jobs...)
}
