package dedupe_test

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
)

func newReports(locks *core.Client, rdb *redis.Client) *dedupe.Cache[Report] {
	return dedupe.New[Report](locks, rdb, "reports", dedupe.WithTTL(time.Minute))
}

func monthlyReport(ctx context.Context, reports *dedupe.Cache[Report], month string) (Report, error) {
	return reports.Get(ctx, month, func(ctx context.Context) (Report, error) {
		return buildReport(ctx, month)
	})
}
