package fleet

import (
	"slices"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

func asynqKey(queue, name string) string { return "asynq:{" + queue + "}:" + name }

func (a *asynqSystem) Rescue(tb testing.TB, which Orphans) int {
	queues, err := a.inspector.Queues()
	check(tb, err)
	leases := map[string]string{} // the key that has each task
	for _, queue := range queues {
		for _, id := range a.rdb.ZRange(tb.Context(), asynqKey(queue, "lease"), 0, -1).Val() {
			leases[id] = asynqKey(queue, "lease")
		}
	}
	if len(leases) < which.AtLeast {
		return 0
	}
	for id, key := range leases {
		check(tb, a.rdb.ZAddXX(tb.Context(), key, redis.Z{Member: id, Score: 1}).Err())
	}
	return len(leases)
}

func (a *asynqSystem) Backlog(tb testing.TB, queues []string, all bool) (n int) {
	const count = `
		local n = redis.call('LLEN', KEYS[1]) + redis.call('ZCARD', KEYS[3]) + redis.call('ZCARD', KEYS[4])
		for _, id in ipairs(redis.call('LRANGE', KEYS[2], 0, -1)) do
			n = n + math.max(ARGV[2], redis.call('HEXISTS', ARGV[1] .. id, 'qlock_ticket'))
		end
		return n`
	for _, q := range queues {
		keys := []string{asynqKey(q, "pending"), asynqKey(q, "active"), asynqKey(q, "scheduled"), asynqKey(q, "retry")}
		tasks, err := a.rdb.Eval(tb.Context(), count, keys, asynqKey(q, "t:"), all).Int()
		check(tb, err)
		n += tasks
	}
	return n
}

func (a *asynqSystem) Leftovers(tb testing.TB) []string {
	keys, err := a.rdb.Keys(tb.Context(), "asynq:*qlock:*").Result()
	check(tb, err)
	permanent := func(key string) bool { return key == "asynq:qlock:id" || key == "asynq:{qlock:order}:spaces" }
	return slices.DeleteFunc(keys, permanent)
}

func (a *asynqSystem) Crashed(tb testing.TB) (names []string) {
	queues, err := a.inspector.Queues()
	check(tb, err)
	for _, queue := range queues {
		tasks, err := a.inspector.ListArchivedTasks(queue, asynq.PageSize(1<<20))
		check(tb, err)
		for _, task := range tasks {
			if task.LastErr == asynq.ErrLeaseExpired.Error() || task.LastErr == workerGone {
				names = append(names, task.ID)
			}
		}
	}
	return names
}
