package fleet

import (
	"context"
	"slices"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

func asynqKey(queue, name string) string { return "asynq:{" + queue + "}:" + name }

func (a *asynqSystem) Running(ctx context.Context) (runs []Run, _ error) {
	queues, err := a.inspector.Queues()
	for _, queue := range queues {
		ids, err := a.rdb.ZRange(ctx, asynqKey(queue, "lease"), 0, -1).Result()
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			runs = append(runs, Run{Queue: queue, ID: id})
		}
	}
	return runs, err
}

func (a *asynqSystem) Rescue(ctx context.Context, runs []Run) (int, error) {
	for i, run := range runs {
		if err := a.rdb.ZAddXX(ctx, asynqKey(run.Queue, "lease"), redis.Z{Member: run.ID, Score: 1}).Err(); err != nil {
			return i, err
		}
	}
	return len(runs), nil
}

func (a *asynqSystem) Backlog(ctx context.Context, queues []string, all bool) (n int, _ error) {
	const count = `
		local n = redis.call('LLEN', KEYS[1]) + redis.call('ZCARD', KEYS[3]) + redis.call('ZCARD', KEYS[4])
		for _, id in ipairs(redis.call('LRANGE', KEYS[2], 0, -1)) do
			n = n + math.max(ARGV[2], redis.call('HEXISTS', ARGV[1] .. id, 'qlock_ticket'))
		end
		return n`
	for _, q := range queues {
		keys := []string{asynqKey(q, "pending"), asynqKey(q, "active"), asynqKey(q, "scheduled"), asynqKey(q, "retry")}
		tasks, err := a.rdb.Eval(ctx, count, keys, asynqKey(q, "t:"), all).Int()
		if err != nil {
			return 0, err
		}
		n += tasks
	}
	return n, nil
}

func (a *asynqSystem) Leftovers(ctx context.Context) ([]string, error) {
	keys, err := a.rdb.Keys(ctx, "asynq:*qlock:*").Result()
	permanent := func(key string) bool { return key == "asynq:qlock:id" || key == "asynq:{qlock:order}:spaces" }
	return slices.DeleteFunc(keys, permanent), err
}

func (a *asynqSystem) Crashed(context.Context) (names []string, _ error) {
	queues, err := a.inspector.Queues()
	for _, queue := range queues {
		tasks, err := a.inspector.ListArchivedTasks(queue, asynq.PageSize(1<<20))
		if err != nil {
			return nil, err
		}
		for _, task := range tasks {
			if task.LastErr == asynq.ErrLeaseExpired.Error() || task.LastErr == workerGone {
				names = append(names, task.ID)
			}
		}
	}
	return names, err
}
