package recipes

import (
	"time"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

func asynqWithPolicies(locks *core.Client, rdb *redis.Client, mux *asynq.ServeMux, cfg asynq.Config) *asynq.Server {
	use := func(taskType, prefix, field string, opts ...asynqlock.Option) *asynqlock.Middleware {
		key := asynqlock.ByType(map[string]asynqlock.KeyFunc{taskType: asynqlock.PayloadField(prefix, field)})
		mw := asynqlock.New(locks, rdb, key, opts...)
		mux.Use(mw.Wrap)
		return mw
	}
	charges := use("charge", "account:", "id")
	use("ping", "host:", "id", asynqlock.WithPolicy(core.PolicySkip))
	use("sync", "repository:", "id", asynqlock.WithPolicy(core.PolicyCoalesce))
	use("entry", "ledger:", "id", asynqlock.WithPolicy(core.PolicyOrdered), asynqlock.WithHaltOnFailure())
	use("reindex", "document:", "id", asynqlock.WithPolicy(core.PolicyLatest))
	use("preview", "branch:", "id", asynqlock.WithPolicy(core.PolicyReplace), asynqlock.WithMaxDelay(time.Hour))
	return asynq.NewServerFromRedisClient(rdb, charges.Configure(cfg))
}

func riverWithPolicies(locks *core.Client, driver riverdriver.Driver[pgx.Tx], cfg *river.Config) (*river.Client[pgx.Tx], error) {
	by := func(kind, prefix, field string, opts ...riverlock.Option) *riverlock.Middleware {
		key := riverlock.ByType(map[string]riverlock.KeyFunc{kind: riverlock.ArgsField(prefix, field)})
		return riverlock.New(locks, driver, key, opts...)
	}
	charges := by("charge", "account:", "id")
	cfg.Middleware = []rivertype.Middleware{
		charges,
		by("ping", "host:", "id", riverlock.WithPolicy(core.PolicySkip)),
		by("sync", "repository:", "id", riverlock.WithPolicy(core.PolicyCoalesce)),
		by("entry", "ledger:", "id", riverlock.WithPolicy(core.PolicyOrdered), riverlock.WithHaltOnFailure()),
		by("reindex", "document:", "id", riverlock.WithPolicy(core.PolicyLatest)),
		by("preview", "branch:", "id", riverlock.WithPolicy(core.PolicyReplace), riverlock.WithMaxDelay(time.Hour)),
	}
	return river.NewClient(driver, charges.Configure(cfg))
}
