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

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

// orderSystem is the test's side of asynq or River, for ordered jobs.
type orderSystem interface {
	jobSystem
	// backlog counts the unfinished jobs. Unless all is set, it leaves out the running ones that have
	// no place in a sequence. If their worker is dead, only the job system's own rescuer ends them.
	backlog(t *testing.T, all bool) int
	// expire has that rescuer's time come for every running job, while no worker lives.
	expire(t *testing.T)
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

// A server recovers the expired leases when it starts.
func (a orderedAsynq) expire(t *testing.T) {
	for _, queue := range orderQueues {
		key := asynqKey(queue, "lease")
		for _, id := range a.rdb.ZRange(t.Context(), key, 0, -1).Val() {
			must(t, a.rdb.ZAddXX(t.Context(), key, redis.Z{Member: id, Score: 1}).Err())
		}
	}
}

func (a orderedAsynq) backlog(t *testing.T, all bool) (n int) {
	const count = `
		local n = redis.call('LLEN', KEYS[1]) + redis.call('ZCARD', KEYS[3]) + redis.call('ZCARD', KEYS[4])
		for _, id in ipairs(redis.call('LRANGE', KEYS[2], 0, -1)) do
			n = n + math.max(ARGV[2], redis.call('HEXISTS', ARGV[1] .. id, 'qlock_ticket'))
		end
		return n`
	for _, q := range orderQueues {
		keys := []string{asynqKey(q, "pending"), asynqKey(q, "active"), asynqKey(q, "scheduled"), asynqKey(q, "retry")}
		tasks, err := a.rdb.Eval(t.Context(), count, keys, asynqKey(q, "t:"), all).Int()
		must(t, err)
		n += tasks
	}
	return n
}

func (a orderedAsynq) leftovers(t *testing.T) []string {
	keys, err := a.rdb.Keys(t.Context(), "asynq:*qlock:*").Result()
	must(t, err)
	return slices.DeleteFunc(keys, func(key string) bool { return key == "asynq:qlock:id" || key == "asynq:{qlock:order}:spaces" })
}

func (a orderedAsynq) crashed(t *testing.T) (keys []string) {
	for _, queue := range orderQueues {
		tasks, err := a.inspector.ListArchivedTasks(queue, asynq.PageSize(1<<20))
		if !errors.Is(err, asynq.ErrQueueNotFound) {
			must(t, err)
		}
		for _, task := range tasks {
			if task.LastErr == asynq.ErrLeaseExpired.Error() || task.LastErr == jobdriver.RescueError {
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

// River's rescuer needs a leader and an hour, so this writes what it would.
func (s orderedRiver) expire(t *testing.T) {
	_, err := s.pool.Exec(t.Context(), `
		UPDATE river_job SET errors = array_append(errors, jsonb_build_object('error', $1::text)),
			state = CASE WHEN attempt < max_attempts THEN 'available' ELSE 'discarded' END::river_job_state,
			finalized_at = CASE WHEN attempt >= max_attempts THEN now() END
		WHERE state = 'running'`, rescueError)
	must(t, err)
}

func (s orderedRiver) backlog(t *testing.T, all bool) int {
	return len(s.keys(t, `finalized_at IS NULL AND (state <> 'running' OR metadata ? 'qlock_order' OR `+strconv.FormatBool(all)+`)`))
}

func (s orderedRiver) leftovers(t *testing.T) []string { return s.keys(t, `metadata ? 'qlock_order'`) }

func (s orderedRiver) crashed(t *testing.T) []string {
	return s.keys(t, `state = 'discarded' AND errors[cardinality(errors)] ->> 'error' IN ('`+rescueError+`', $$`+jobdriver.RescueError+`$$)`)
}

func (s orderedRiver) keys(t *testing.T, where string) []string {
	rows, _ := s.pool.Query(t.Context(), `SELECT args ->> 'key' FROM river_job WHERE `+where) // the rows have the error too
	keys, err := pgx.CollectRows(rows, pgx.RowTo[string])
	must(t, err)
	return keys
}
