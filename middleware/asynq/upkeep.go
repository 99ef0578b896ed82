package asynqlock

import (
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

const (
	// idKey has the random id by which asynq's database is known. Nothing else would do: two
	// servers can have the same address in different networks, and one server several.
	idKey = "asynq:qlock:id"
	// upkeepEvery is how often a server looks for tasks that a crash has left revoked or with no place. It is
	// how often asynq looks for due tasks by default.
	upkeepEvery = 5 * time.Second
)

// provisionalNamespace is the default until that id is known. A task whose put-back
// names no namespace was parked under it.
func provisionalNamespace(rdb redis.UniversalClient) string {
	db := 0
	if client, ok := rdb.(*redis.Client); ok {
		db = client.Options().DB
	}
	return "asynq:" + strconv.Itoa(db)
}

// identify gives the parker its default namespace, unless it has its namespace. After a failure
// the next delivery tries again.
func (m *Middleware) identify(ctx context.Context) {
	if m.identified.Load() {
		return
	}
	const idLength = 10 // of 5 bits each
	ctx, cancel := context.WithTimeout(ctx, joblock.Stay(ctx))
	defer cancel()
	id, err := bounded.Call(ctx, func() (string, error) { // as in runBounded
		if err := m.tasks.rdb.SetNX(ctx, idKey, strings.ToLower(rand.Text()[:idLength]), 0).Err(); err != nil {
			return "", err
		}
		return m.tasks.rdb.Get(ctx, idKey).Result()
	})
	if err == nil {
		m.identified.Store(m.parker.SetNamespace("asynq:"+id) == nil)
	}
}

// upkeep runs until the locks are closed. It does not wait for a first task, since all the tasks
// may be parked.
func (m *Middleware) upkeep() {
	ctx, cancel := background.Until(m.closed)
	defer cancel()
	for pause := time.Duration(0); background.Sleep(ctx, pause); {
		m.identify(ctx)
		for key := range m.queues.Range {
			queue := key.(string) //nolint:forcetypeassert // it has no other keys
			_, _ = m.tasks.copies(ctx, queue, "resolve")
			if m.sequencer != nil {
				_ = m.sequencer.joinArrivals(ctx, queue)
			}
		}
		if pause = upkeepEvery; !m.identified.Load() {
			pause = time.Second
		}
	}
}
