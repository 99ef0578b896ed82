package recipes

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func transfers(locks *core.Client, rdb *redis.Client) *asynqlock.Middleware {
	return asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "from"),
		asynqlock.WithAlso(asynqlock.PayloadField("account:", "to")))
}

func vendorCalls(locks *core.Client, rdb *redis.Client) *asynqlock.Middleware {
	vendor := asynqlock.ByType(map[string]asynqlock.KeyFunc{"invoice:send": asynqlock.Fixed("vendor:acme")})
	return asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account_id"),
		asynqlock.WithAlso(vendor, core.WithLimit(5), core.WithRate(10, time.Second)))
}

func vendorOutcome(resp *http.Response) error {
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusTooManyRequests:
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		return core.PauseFor("vendor:acme", time.Duration(max(seconds, 1))*time.Second)
	default:
		return errors.New(resp.Status)
	}
}

func asynqPriority(ctx context.Context, _ *asynq.Task) ([]core.Option, error) {
	queue := asynqlock.QueueName(ctx)
	return []core.Option{core.WithPriority(map[string]int{"critical": 10, "low": -10}[queue])}, nil
}

//nolint:unparam // WithLockFunc fixes the signature
func riverPriority(_ context.Context, job *rivertype.JobRow) ([]core.Option, error) {
	return []core.Option{core.WithPriority(1 - job.Priority)}, nil // River's best is 1
}

func debouncer(locks *core.Client, rdb *redis.Client) *asynqlock.Middleware {
	return asynqlock.New(locks, rdb, asynqlock.PayloadField("document:", "id"),
		asynqlock.WithPolicy(core.PolicyLatest))
}

func edited(ctx context.Context, mw *asynqlock.Middleware, client *asynq.Client, payload []byte, quiet time.Duration) error {
	_, err := mw.Enqueue(ctx, client, asynq.NewTask("reindex", payload), asynq.ProcessIn(quiet))
	return err
}

func previews(locks *core.Client, rdb *redis.Client) *asynqlock.Middleware {
	return asynqlock.New(locks, rdb, asynqlock.PayloadField("preview:", "branch"),
		asynqlock.WithPolicy(core.PolicyReplace), asynqlock.WithMaxDelay(time.Hour))
}
