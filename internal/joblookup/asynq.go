package joblookup

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/bounded"
)

// AsynqQueue returns the start of the keys of one of asynq's queues.
func AsynqQueue(queue string) string { return "asynq:{" + queue + "}:" }

// AsynqOrder returns a key of the sequences in a key space. All share a slot, so that one script can
// keep the lists of names true.
func AsynqOrder(space, rest string) string {
	if space != "" {
		space += ":"
	}
	return "asynq:{qlock:order}:" + space + rest
}

// Asynq finds the tasks in a Redis.
type Asynq struct{ Redis redis.UniversalClient }

// Find implements [jobdriver.Finder].
func (a Asynq) Find(ctx context.Context, id string) ([]jobdriver.StoredJob, error) {
	jobs, err := bounded.Call(ctx, func() ([]jobdriver.StoredJob, error) { return a.find(ctx, id) })
	if err != nil {
		return nil, fmt.Errorf("look for a task of asynq: %w", err)
	}
	return jobs, nil
}

func (a Asynq) find(ctx context.Context, text string) (found []jobdriver.StoredJob, _ error) {
	queues, err := a.Redis.SMembers(ctx, "asynq:queues").Result()
	if err != nil {
		return nil, err
	}
	slices.Sort(queues)
	var candidates []jobdriver.StoredJob
	var reads []*redis.SliceCmd
	pipe := a.Redis.Pipeline()
	for _, queue := range queues {
		for _, id := range idsIn(queue, text) {
			candidates = append(candidates, jobdriver.StoredJob{Queue: queue, ID: id})
			reads = append(reads, pipe.HMGet(ctx, AsynqQueue(queue)+"t:"+id, "state", "qlock_order", "qlock_space"))
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	for i, job := range candidates {
		var task struct {
			State string `redis:"state"`
			Order string `redis:"qlock_order"`
			Space string `redis:"qlock_space"`
		}
		if err := reads[i].Scan(&task); err != nil {
			return nil, err
		}
		if job.State = task.State; task.Order != "" {
			job.Sequence = task.Order
			if job.FirstQueue, job.FirstID, err = a.first(ctx, task.Space, task.Order); err != nil {
				return nil, err
			}
		}
		if job.State != "" {
			found = append(found, unlessFinished(job))
		}
	}
	return found, nil
}

// first returns the first task of a sequence, if it has any.
func (a Asynq) first(ctx context.Context, space, name string) (queue, id string, _ error) {
	entries, err := a.Redis.ZRange(ctx, AsynqOrder(space, "s:"+name), 0, 0).Result()
	if parts := strings.Split(strings.Join(entries, ""), " "); len(parts) == 4 {
		queue, _ = url.QueryUnescape(parts[2]) // a damaged entry names no task
		id, _ = url.QueryUnescape(parts[3])
	}
	return queue, id, err
}
