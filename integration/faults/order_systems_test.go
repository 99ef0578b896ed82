package faults

import (
	"errors"
	"slices"
	"strconv"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

// orderSystem is the test's side of asynq or River, for ordered jobs.
type orderSystem interface {
	jobSystem
	// replace calls start for a dead worker's successor, and has its jobs recovered.
	replace(t *testing.T, serial int, start func() *orderChild)
	// backlog counts the unfinished jobs.
	backlog(t *testing.T) int
	// leftovers lists what the middleware keeps for its sequences.
	leftovers(t *testing.T) []string
	// crashed returns the keys of the jobs that ended with the recovery of a dead worker's.
	crashed(t *testing.T) []string
}

type orderedAsynq struct{ *asynqSystem }

func newOrderedAsynq(t *testing.T, rdb *redis.Client) orderedAsynq {
	a := orderedAsynq{newAsynq(rdb)}
	_, err := a.client.Enqueue(asynq.NewTask(taken, nil), asynq.Queue(taken), asynq.TaskID(taken))
	must(t, err)
	return a
}

func asynqKey(queue, name string) string { return "asynq:{" + queue + "}:" + name }

// A server recovers the expired leases when it starts. Two must not do so at once,
// or the slower could take a task from the worker that has it by then.
func (a orderedAsynq) replace(t *testing.T, serial int, start func() *orderChild) {
	ctx, signed := t.Context(), strconv.FormatInt(leaseOf(serial), 10)
	must(t, a.rdb.Ping(ctx).Err()) // by its reply Redis has run the worker's last commands
	for _, queue := range orderQueues {
		key := asynqKey(queue, "lease")
		for _, id := range a.rdb.ZRangeArgs(ctx, redis.ZRangeArgs{Key: key, Start: signed, Stop: signed, ByScore: true}).Val() {
			must(t, a.rdb.ZAddXX(ctx, key, redis.Z{Member: id, Score: 1}).Err())
		}
	}
	successor := start()
	testserver.Eventually(t, "asynq recovers the tasks", func() bool {
		return successor.hasEnded() || !slices.ContainsFunc(orderQueues, func(queue string) bool {
			return a.rdb.ZCount(ctx, asynqKey(queue, "lease"), "1", "1").Val() > 0
		})
	})
}

func (a orderedAsynq) backlog(t *testing.T) (n int) {
	const count = `return redis.call('LLEN', KEYS[1]) + redis.call('LLEN', KEYS[2]) + redis.call('ZCARD', KEYS[3]) + redis.call('ZCARD', KEYS[4])`
	for _, q := range orderQueues {
		keys := []string{asynqKey(q, "pending"), asynqKey(q, "active"), asynqKey(q, "scheduled"), asynqKey(q, "retry")}
		tasks, err := a.rdb.Eval(t.Context(), count, keys).Int()
		must(t, err)
		n += tasks
	}
	return n
}

func (a orderedAsynq) leftovers(t *testing.T) []string {
	keys, err := a.rdb.Keys(t.Context(), "asynq:*qlock:*").Result()
	must(t, err)
	return keys
}

func (a orderedAsynq) crashed(t *testing.T) (keys []string) {
	for _, queue := range orderQueues {
		tasks, err := a.inspector.ListArchivedTasks(queue, asynq.PageSize(1<<20))
		if !errors.Is(err, asynq.ErrQueueNotFound) {
			must(t, err)
		}
		for _, task := range tasks {
			if task.LastErr == asynq.ErrLeaseExpired.Error() && task.Retried >= task.MaxRetry {
				keys = append(keys, task.ID)
			}
		}
	}
	return keys
}

type orderedRiver struct{ *riverSystem }

func newOrderedRiver(t *testing.T, locks *redis.Client) orderedRiver {
	s := orderedRiver{newRiver(t)}
	mw := riverlock.New(locktest.Client(t, locks), riverpgxv5.New(s.pool), riverlock.ArgsField("", "lock"))
	must(t, mw.CreateOrderIndexes(t.Context()))
	return s
}

func (s orderedRiver) replace(_ *testing.T, serial int, start func() *orderChild) {
	start() // meanwhile PostgreSQL finishes the worker's last statements
	s.noteKill(strconv.Itoa(serial))
}

// backlog also stands in for River's rescuer, as it is called all the time.
func (s orderedRiver) backlog(t *testing.T) int {
	s.rescue(t)
	return len(s.keys(t, `finalized_at IS NULL`))
}

func (s orderedRiver) leftovers(t *testing.T) []string { return s.keys(t, `metadata ? 'qlock_order'`) }

func (s orderedRiver) crashed(t *testing.T) []string {
	return s.keys(t, `state = 'discarded' AND errors[cardinality(errors)] ->> 'error' = '`+rescueError+`'`)
}

func (s orderedRiver) keys(t *testing.T, where string) []string {
	rows, _ := s.pool.Query(t.Context(), `SELECT args ->> 'key' FROM river_job WHERE `+where) // the rows have the error too
	keys, err := pgx.CollectRows(rows, pgx.RowTo[string])
	must(t, err)
	return keys
}
