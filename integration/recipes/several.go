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
	use := func(taskType, prefix string, opts ...asynqlock.Option) *asynqlock.Middleware {
		key := asynqlock.ByType(map[string]asynqlock.KeyFunc{taskType: asynqlock.PayloadField(prefix, "id")})
		mw := asynqlock.New(locks, rdb, key, opts...)
		mux.Use(mw.Wrap)
		return mw
	}
	charges := use("charge", "account:")
	use("ping", "host:", asynqlock.WithPolicy(core.PolicySkip))
	use("sync", "repository:", asynqlock.WithPolicy(core.PolicyCoalesce))
	use("entry", "ledger:", asynqlock.WithPolicy(core.PolicyOrdered), asynqlock.WithHaltOnFailure())
	use("reindex", "document:", asynqlock.WithPolicy(core.PolicyLatest))
	use("preview", "branch:", asynqlock.WithPolicy(core.PolicyReplace), asynqlock.WithMaxDelay(time.Hour))
	return asynq.NewServerFromRedisClient(rdb, charges.Configure(cfg))
}

func riverWithPolicies(locks *core.Client, driver riverdriver.Driver[pgx.Tx], cfg *river.Config) (*river.Client[pgx.Tx], error) {
	by := func(kind, prefix string, opts ...riverlock.Option) *riverlock.Middleware {
		key := riverlock.ByType(map[string]riverlock.KeyFunc{kind: riverlock.ArgsField(prefix, "id")})
		return riverlock.New(locks, driver, key, opts...)
	}
	charges := by("charge", "account:")
	cfg.Middleware = []rivertype.Middleware{
		charges,
		by("ping", "host:", riverlock.WithPolicy(core.PolicySkip)),
		by("sync", "repository:", riverlock.WithPolicy(core.PolicyCoalesce)),
		by("entry", "ledger:", riverlock.WithPolicy(core.PolicyOrdered), riverlock.WithHaltOnFailure()),
		by("reindex", "document:", riverlock.WithPolicy(core.PolicyLatest)),
		by("preview", "branch:", riverlock.WithPolicy(core.PolicyReplace), riverlock.WithMaxDelay(time.Hour)),
	}
	return river.NewClient(driver, charges.Configure(cfg))
}
