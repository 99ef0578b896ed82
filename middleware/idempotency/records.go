package idempotency

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/queuedlock/qlock/internal/slicex"
)

const (
	// callTimeout is how long the records' server may be silent, whatever the client's own settings.
	callTimeout = 3 * time.Second
	// A reply of largeReply bytes or more is kept in memory for keepLarge after it was read. Copies
	// that waited for the lock come one after another, and would each read it again.
	largeReply, keepLarge = 64 << 10, 250 * time.Millisecond
)

// backend is where records are kept.
type backend interface {
	// peek may give an earlier record, as from a replica or a client's cache.
	peek(ctx context.Context, key string) (record, error)
	// read gives the latest.
	read(ctx context.Context, key string) (record, error)
	// swap stores next for a time if the key's record has one of the expected heads, and returns the
	// record that it then has. That is next without its reply, if it did.
	swap(ctx context.Context, key string, next record, life time.Duration, expected []string) (record, error)
}

// records has the record of each id.
type records struct {
	backend backend
	prefix  string
	ttl     time.Duration

	peeks singleflight.Group
	large sync.Map // the record of each id that has a large reply, and was just read
}

func (s *records) key(id string) string { return s.prefix + id }

// read returns a key's record. Copies share the read of a reply, which never changes. With hint,
// a record that is not final may be out of date.
func (s *records) read(ctx context.Context, id string, hint bool) (record, error) {
	seen, err := s.peek(ctx, id)
	if err != nil || seen.state == done || hint && (seen.state == absent || seen.state == free) {
		return seen, err
	}
	return s.backend.read(ctx, s.key(id))
}

// peek may also give the record from a read that had already begun.
func (s *records) peek(ctx context.Context, id string) (record, error) {
	if kept, ok := s.large.Load(id); ok {
		return kept.(record), nil //nolint:forcetypeassert // it has nothing else
	}
	shared := s.peeks.DoChan(id, func() (any, error) {
		seen, err := s.backend.peek(context.WithoutCancel(ctx), s.key(id))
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
	life := s.ttl
	switch next.state {
	case free:
		life = 10 * time.Minute
	case started: // it must outlast its handler, and the lock of a crashed one
		life = max(life, time.Hour)
	default:
	}
	heads := slicex.Map(expected, record.head)
	return s.backend.swap(ctx, s.key(id), next, life, heads)
}
