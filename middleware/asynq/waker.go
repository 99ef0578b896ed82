package asynqlock

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
)

// asynq has no call that runs a task only if it is still parked, so this file
// and wake.lua work on its keys. Nothing else in the package knows them.

//go:embed wake.lua
var wakeSource string

var wakeScript = redis.NewScript(wakeSource)

// putBackPrefix starts the error text of a put-back. That text is the only
// thing that a handler can have asynq store with a task.
const putBackPrefix = "asynqlock["

func putBackTag(marker string) string { return putBackPrefix + marker + "]" }

type waker struct {
	rdb        redis.UniversalClient
	log        *zap.Logger
	wrongRedis sync.Once
}

// Wake implements [core.Waker].
func (w *waker) Wake(ctx context.Context, jobs []core.ParkedJob) ([]core.WakeResult, error) {
	// In a cluster each queue has its own slot, so each needs its own call.
	byQueue := make(map[string][]int)
	for i, job := range jobs {
		byQueue[job.Queue] = append(byQueue[job.Queue], i)
	}
	results := make([]core.WakeResult, len(jobs))
	for queue, indexes := range byQueue {
		prefix := "asynq:{" + queue + "}:"
		keys := []string{prefix + "retry", prefix + "pending"}
		args := []any{prefix + "t:", putBackPrefix}
		for _, i := range indexes {
			keys = append(keys, prefix+"t:"+jobs[i].ID)
			args = append(args, jobs[i].ID, putBackTag(jobs[i].Marker))
		}
		verdicts, err := wakeScript.Run(ctx, w.rdb, keys, args...).StringSlice()
		if err != nil {
			return nil, fmt.Errorf("asynqlock: wake tasks of queue %q: %w", queue, err)
		}
		deleted := slices.Contains(verdicts, "missing") && w.knowsQueue(ctx, queue)
		for n, i := range indexes {
			switch verdict := verdicts[n]; {
			case verdict == "later":
				results[i] = core.WakeLater
			case verdict == "gone", verdict == "missing" && deleted:
				results[i] = core.WakeGone
			default:
				results[i] = core.WakeDone
			}
		}
	}
	return results, nil
}

// knowsQueue tells a deleted task from one that was looked for in the wrong
// Redis, which should keep its place.
func (w *waker) knowsQueue(ctx context.Context, queue string) bool {
	known, err := w.rdb.SIsMember(ctx, "asynq:queues", queue).Result()
	if err == nil && !known {
		w.wrongRedis.Do(func() {
			w.log.Warn("cannot wake tasks: the Redis given to asynqlock.New does not have their queue", zap.String("queue", queue))
		})
	}
	return known
}
