package connect

import (
	"context"
	"fmt"
	"strings"

	"github.com/hibiken/asynq"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/joblookup"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

// JobSystem is the Redis of asynq, or the database of River, once it has answered.
type JobSystem struct {
	// Name says what and where it is, without credentials.
	Name string
	// ReleaseOrdered builds an ordered middleware, which works in the background
	// until locks is closed. The empty namespace is the middleware's default.
	ReleaseOrdered func(ctx context.Context, locks *core.Client, namespace string) (int, error)
	Finder         jobdriver.Finder
	Close          func()
}

// IsTLS reports whether a Redis URL asks for TLS.
func IsTLS(redisURL string) bool {
	scheme, _, _ := strings.Cut(redisURL, "://")
	return schemes[scheme] == "rediss"
}

// OpenAsynq reaches the tasks in the Redis at the URL raw.
func (c *Config) OpenAsynq(ctx context.Context, raw string) (JobSystem, error) {
	tasks := Config{url: raw, timeout: c.timeout}
	if IsTLS(raw) {
		tasks.caCert, tasks.cert, tasks.key = c.caCert, c.cert, c.key
	}
	rdb, address, err := tasks.dial(ctx)
	if c.passwords = append(c.passwords, tasks.passwords...); err != nil {
		return JobSystem{}, err
	}
	// A release in the wrong database would seem to succeed.
	queues, err := asynq.NewInspectorFromRedisClient(rdb).Queues()
	if err == nil && len(queues) == 0 {
		err = fmt.Errorf("the Redis at %s has no asynq queues: check the URL and its database number", address)
	}
	if err != nil {
		_ = rdb.Close()
		return JobSystem{}, err
	}
	release := func(ctx context.Context, locks *core.Client, namespace string) (int, error) {
		opts := []asynqlock.Option{asynqlock.WithPolicy(core.PolicyOrdered)}
		if namespace != "" {
			opts = append(opts, asynqlock.WithNamespace(namespace))
		}
		return asynqlock.New(locks, rdb, asynqlock.TaskType(), opts...).ReleaseOrdered(ctx)
	}
	return JobSystem{
		Name: "asynq at " + address, ReleaseOrdered: release, Finder: joblookup.Asynq{Redis: rdb}, Close: func() { _ = rdb.Close() },
	}, nil
}

// OpenRiver reaches the jobs in the database at the URL raw.
func (c *Config) OpenRiver(ctx context.Context, raw, schema string) (JobSystem, error) {
	if !strings.HasPrefix(raw, "postgres") && !strings.HasPrefix(raw, "sqlite:") {
		return JobSystem{}, exit.Usagef("River's URL must be postgres://user:password@host/database or sqlite:PATH")
	}
	db, err := c.openDatabase(ctx, raw)
	if err != nil {
		return JobSystem{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if db.postgres != nil {
		return riverOn(ctx, db, riverpgxv5.New(db.postgres), schema)
	}
	return riverOn(ctx, db, riversqlite.New(db.sqlite), schema)
}

// riverOn closes db if it fails.
func riverOn[TTx any](ctx context.Context, db *database, driver riverdriver.Driver[TTx], schema string) (JobSystem, error) {
	// The middleware would wait for a database that it cannot use.
	if _, err := driver.GetExecutor().JobGetByIDMany(ctx, &riverdriver.JobGetByIDManyParams{ID: []int64{0}, Schema: schema}); err != nil {
		db.close()
		return JobSystem{}, fmt.Errorf("cannot read River's table in %s, so check the database and --schema: %w", db.name, err)
	}
	release := func(ctx context.Context, locks *core.Client, namespace string) (int, error) {
		opts := []riverlock.Option{riverlock.WithPolicy(core.PolicyOrdered), riverlock.WithSchema(schema)}
		if namespace != "" {
			opts = append(opts, riverlock.WithNamespace(namespace))
		}
		return riverlock.New(locks, driver, riverlock.JobKind(), opts...).ReleaseOrdered(ctx)
	}
	name := "River in " + db.name
	if schema != "" {
		name += ", schema " + schema
	}
	finder := joblookup.River{Schema: schema, Query: joblookup.QueryOn(driver.GetExecutor().QueryRow), SQLite: db.sqlite != nil}
	return JobSystem{Name: name, ReleaseOrdered: release, Finder: finder, Close: db.close}, nil
}
