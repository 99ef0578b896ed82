package faults

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// toEnqueue is the list in the steady Redis from which producers take their jobs.
const toEnqueue = "to-enqueue"

var errRolledBack = errors.New("rolled back")

// enqueueFunc returns the job system's id for the job, or errRolledBack.
type enqueueFunc func(context.Context, orderedJob) (id string, _ error)

// produce enqueues the test's jobs, two at a time, until ctx ends.
func (p *orderProcess) produce(ctx context.Context, enqueue enqueueFunc) error {
	p.note(processReady, "")
	producers, ctx := errgroup.WithContext(ctx)
	for range 2 {
		producers.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = p.produceOne(context.WithoutCancel(ctx), enqueue)
			}
			return err
		})
	}
	return producers.Wait()
}

func (p *orderProcess) produceOne(ctx context.Context, enqueue enqueueFunc) error {
	text, err := p.steady.LPop(ctx, toEnqueue).Bytes()
	if errors.Is(err, redis.Nil) {
		time.Sleep(orderTick)
		return nil
	}
	var j orderedJob
	if err = errors.Join(err, json.Unmarshal(text, &j)); err != nil {
		return err
	}
	p.note(enqueueBegan, j.Key)
	switch id, err := enqueue(ctx, j); {
	case errors.Is(err, errRolledBack):
		p.note(jobRolledBack, j.Key)
	case err != nil:
		return err
	default:
		p.send(orderEvent{What: enqueueReturned, Key: j.Key, ID: id})
	}
	return nil
}
