package faults

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// toEnqueue is the list in the steady Redis from which producers take their jobs.
const toEnqueue = "to-enqueue"

var errRolledBack = errors.New("rolled back")

// taken is the id and the queue of a task that no server runs, to be duplicated.
const taken = "taken"

// produce enqueues the test's jobs, two at a time, until ctx ends.
func (p *orderProcess) produce(ctx context.Context, system fleet.System) error {
	locked := system.Middleware(p.middlewares(system)).Enqueue
	p.note(processReady, "")
	producers, ctx := errgroup.WithContext(ctx)
	for range 2 {
		producers.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = p.produceOne(context.WithoutCancel(ctx), system, locked)
			}
			return err
		})
	}
	return producers.Wait()
}

func (p *orderProcess) produceOne(ctx context.Context, system fleet.System, enqueue fleet.Producer) error {
	text, err := p.steady.LPop(ctx, toEnqueue).Bytes()
	if errors.Is(err, redis.Nil) {
		time.Sleep(orderTick)
		return nil
	}
	var j orderedJob
	if err = errors.Join(err, json.Unmarshal(text, &j)); err != nil {
		return err
	}
	stored := j.stored()
	if j.Plan == rollsBack && p.Postgres == "" {
		stored.Name, stored.Queue = taken, taken
	}
	if j.Bare {
		enqueue = system.Enqueue
	}
	p.note(enqueueBegan, j.Key)
	switch err := enqueue(context.WithValue(ctx, enqueuingKey{}, j.Key), stored); {
	case errors.Is(err, errRolledBack), errors.Is(err, asynq.ErrTaskIDConflict):
		p.note(jobRolledBack, j.Key)
	case err != nil:
		return err
	default:
		p.send(orderEvent{What: enqueueReturned, Key: j.Key, ID: system.ID(ctx, j.Key)})
	}
	return nil
}

type enqueuingKey struct{}

// interruptEnqueue dies before a step that follows asynq's own. It lets some pass,
// since a cluster needs several.
func (p *orderProcess) interruptEnqueue(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
	if key, ok := ctx.Value(enqueuingKey{}).(string); ok && rand.N(3) == 0 && p.springs(killMidEnqueue) {
		p.note(jobStored, key)
		p.die(killMidEnqueue, key)
	}
	return next(ctx, cmd)
}

// beforeCommit runs inside River's transaction.
func (p *orderProcess) beforeCommit(j fleet.Job, id int64) error {
	if p.springs(killMidEnqueue) {
		p.note(jobRolledBack, j.Name)
		p.die(killMidEnqueue, j.Name)
	}
	if jobIn(j).Plan == rollsBack {
		return errRolledBack
	}
	if id%8 == 0 { // so that jobs with higher ids commit first
		time.Sleep(retryDelay)
	}
	return nil
}
