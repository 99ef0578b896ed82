package idempotency

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/bounded"
)

var (
	//go:embed swap.lua
	swapSource string
	swapScript = redis.NewScript(swapSource)
)

var errEvicts = errors.New("this Redis has evicted keys, so it may have forgotten a request that was carried out: " +
	"set its maxmemory-policy to noeviction, give idempotency.New a Redis that does not evict, or use idempotency.Open")

// onRedis keeps each record in a string: its head and, after a newline, any reply.
type onRedis struct{ rdb redis.UniversalClient }

func (s onRedis) peek(ctx context.Context, key string) (record, error) {
	return s.call(ctx, func(ctx context.Context) (string, error) { return s.rdb.Get(ctx, key).Result() })
}

func (s onRedis) read(ctx context.Context, key string) (record, error) {
	return s.swap(ctx, key, record{}, 0, nil)
}

func (s onRedis) swap(ctx context.Context, key string, next record, life time.Duration, expected []string) (record, error) {
	text := next.head()
	if body := next.body(); body != nil {
		text += "\n" + string(body)
	}
	args := []any{text, life.Milliseconds()}
	for _, head := range expected {
		args = append(args, head)
	}
	return s.call(ctx, func(ctx context.Context) (string, error) {
		return swapScript.Run(ctx, s.rdb, []string{key}, args...).Text()
	})
}

// call decodes the record that a command gives.
func (onRedis) call(ctx context.Context, command func(context.Context) (string, error)) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	raw, err := bounded.Call(ctx, func() (string, error) { return command(ctx) })
	switch {
	case redis.HasErrorPrefix(err, "EVICTS"):
		return record{}, errEvicts
	case err != nil && !errors.Is(err, redis.Nil):
		return record{}, fmt.Errorf("reach the record in Redis: %w", err)
	}
	head, body, _ := strings.Cut(raw, "\n")
	return decodeRecord(head, []byte(body))
}
