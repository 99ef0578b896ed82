package tutorial

import (
	"log/slog"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
	"github.com/queuedlock/qlock/core/telemetry"
)

func observedLocks(rdb *redis.Client, admin *http.ServeMux) (*core.Client, error) {
	observer, err := telemetry.New()
	if err != nil {
		return nil, err
	}
	locks, err := core.New(rdb, core.WithLabel("billing"), core.WithSlog(slog.Default()), core.WithObserver(observer))
	if err != nil {
		return nil, err
	}
	admin.Handle("/locks", dashboard.New(locks))
	return locks, nil
}
