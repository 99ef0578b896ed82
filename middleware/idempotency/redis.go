package idempotency

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/queuedlock/qlock/internal/bounded"
)

const (
	// redisTimeout bounds each call, whatever the client's own settings.
	redisTimeout = 3 * time.Second
	// A reply of largeReply bytes or more is kept in memory for keepLarge after it was read. Copies
	// that waited for the lock come one after another, and would each read it again.
	largeReply, keepLarge = 64 << 10, 250 * time.Millisecond
)

var (
	//go:embed swap.lua
	swapSource string
	swapScript = redis.NewScript(swapSource)
)

var errEvicts = errors.New("this Redis has evicted keys, so it may have forgotten a request that was carried out: " +
	"set its maxmemory-policy to noeviction, or give idempotency.New a Redis that does not evict")

// records is the guard's data in Redis.
type records struct {
	rdb    redis.UniversalClient
	prefix string
	ttl    time.Duration

	peeks singleflight.Group
	large sync.Map // the record of each id that has a large reply, and was just read
}

// read returns a key's record. Copies share the read of a reply, which never changes. With hint,
// a record that is not final may be out of date.
func (s *records) read(ctx context.Context, id string, hint bool) (record, error) {
	seen, err := s.peek(ctx, id)
	if err != nil || seen.state == done || hint && (seen.state == absent || seen.state == free) {
		return seen, err
	}
	return s.swap(ctx, id, record{})
}

// peek may give an earlier record, from a replica, a client's cache or a read that had already begun.
func (s *records) peek(ctx context.Context, id string) (record, error) {
	if kept, ok := s.large.Load(id); ok {
		return kept.(record), nil //nolint:forcetypeassert // it has nothing else
	}
	shared := s.peeks.DoChan(id, func() (any, error) {
		seen, err := s.call(context.WithoutCancel(ctx), func(ctx context.Context) (string, error) { return s.rdb.Get(ctx, s.prefix+id).Result() })
		if err == nil && len(seen.reply.body) >= largeReply {
			s.large.Store(id, seen)
			time.AfterFunc(keepLarge, func() { s.large.Delete(id) })
		}
		return seen, err
	})
	select {
	case result := <-shared:
		return result.Val.(record), result.Err //nolint:forcetypeassert // the function above returns one
	case <-ctx.Done():
		return record{}, ctx.Err()
	}
}

// swap stores next if the key's record is one of expected, and returns the record that it then
// has. After an error it may still take effect. A second copy does no harm, since no record's
// first line ever comes back.
func (s *records) swap(ctx context.Context, id string, next record, expected ...record) (record, error) {
	ttl := s.ttl
	switch next.state {
	case free:
		ttl = 10 * time.Minute
	case started: // it must outlast its handler, and the lock of a crashed one
		ttl = max(ttl, time.Hour)
	default:
	}
	args := []any{next.encode(), ttl.Milliseconds()}
	for _, r := range expected {
		args = append(args, r.head())
	}
	return s.call(ctx, func(ctx context.Context) (string, error) {
		return swapScript.Run(ctx, s.rdb, []string{s.prefix + id}, args...).Text()
	})
}

// call decodes the record that a command gives.
func (s *records) call(ctx context.Context, command func(context.Context) (string, error)) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	raw, err := bounded.Call(ctx, func() (string, error) { return command(ctx) })
	switch {
	case redis.HasErrorPrefix(err, "EVICTS"):
		return record{}, errEvicts
	case err != nil && !errors.Is(err, redis.Nil):
		return record{}, fmt.Errorf("reach the record in Redis: %w", err)
	}
	return decodeRecord(raw)
}
