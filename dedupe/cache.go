package dedupe

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"sync"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/backend"
	"github.com/queuedlock/qlock/dedupe/internal/calls"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/dedupe/internal/local"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

const maxNameLen = 256

// Cache holds values of type T in Redis or a SQL database. It is safe for concurrent use.
// Make one per name and keep it: callers share work through it.
type Cache[T any] struct {
	name    string
	id      string // the name, escaped so that it cannot run into a key
	prefix  string // of all its stored keys
	config  config
	codec   Codec[T]
	locks   *core.Client
	backend *backend.Undeleted
	local   *local.Tier // nil without WithLocal
	log     *logger

	locking *bounded.Runner[*core.Lease]
	flights *flights[T]
	private *calls.Serial[[]outcome[T]] // loads that other processes know nothing of
	// generations makes them on its first call, since most caches have no groups.
	generations func() *generations
}

// New returns the cache called name, which is 1 to 256 bytes long. Processes
// share a cache if they use the same name, prefix and Redis servers. rdb holds
// the values, and need not be the Redis that holds the locks.
//
// New does no I/O. It panics on a nil argument, a nonsensical option, a T of which the
// default codec would lose a whole struct, or a client that can keep one key on two servers,
// such as a Ring: that would undo a Delete.
// The cache's background work ends when locks is closed.
func New[T any](locks *core.Client, rdb redis.UniversalClient, name string, opts ...Option) *Cache[T] {
	return mustMake[T]("New", locks, name, opts, func(config backend.Config) (backend.Backend, error) {
		if rdb == nil {
			return nil, errors.New("rdb is nil")
		}
		target, err := redisx.Identify(rdb)
		if err != nil {
			return nil, fmt.Errorf("rdb: %w", err)
		}
		return backend.NewRedis(target, config), nil
	})
}

// Open is [New] with the values in a SQL database, whose tables the store package's Migrate
// creates. The locks may be anywhere.
func Open[T any](locks *core.Client, db core.Backend, name string, opts ...Option) *Cache[T] {
	return mustMake[T]("Open", locks, name, opts, func(config backend.Config) (backend.Backend, error) {
		return backend.NewSQL(db, config)
	})
}

// NewInMemory returns a cache whose values live in that Cache alone, for unit tests.
// It follows the same rules as one on a server, and encodes values in the same way.
// [WithLocal] has no effect on it. It panics as [New] does.
func NewInMemory[T any](locks *core.Client, name string, opts ...Option) *Cache[T] {
	c := mustMake[T]("NewInMemory", locks, name, opts, func(backend.Config) (backend.Backend, error) { return backend.NewMemory(), nil })
	c.prefix += rand.Text() // a loader may read the same key from another cache of this name
	return c
}

// opener makes a cache's backend.
type opener func(backend.Config) (backend.Backend, error)

func mustMake[T any](constructor string, locks *core.Client, name string, opts []Option, open opener) *Cache[T] {
	c, err := newCache[T](locks, name, opts, open)
	if err != nil {
		panic(fmt.Errorf("dedupe.%s: %w: %w", constructor, core.ErrInvalid, err))
	}
	return c
}

func newCache[T any](locks *core.Client, name string, opts []Option, open opener) (*Cache[T], error) {
	cfg, err := newConfig[T](opts)
	codec, codecFits := cfg.codec.(Codec[T])
	switch {
	case err != nil:
		return nil, err
	case locks == nil:
		return nil, errors.New("locks is nil")
	case name == "" || len(name) > maxNameLen:
		return nil, fmt.Errorf("the name has %d bytes, and needs 1 to %d", len(name), maxNameLen)
	case !codecFits:
		return nil, fmt.Errorf("WithCodec got %T, which is not a Codec[%v]", cfg.codec, reflect.TypeFor[T]())
	}
	id := url.QueryEscape(name)
	log := newLogger(locks.Logger(), name, cfg.staleRefresh > 0 || cfg.staleOnError > 0 || cfg.beta > 0)
	b, err := open(backend.Config{
		Channel: locks.Prefix() + ":c:#" + id, Timeout: cfg.timeout,
		Log: log.Logger, Undecodable: log.undecodable, Closed: locks.Done(),
	})
	if err != nil {
		return nil, err
	}
	c := &Cache[T]{
		name:        name,
		id:          id,
		prefix:      locks.Prefix() + ":d:" + id,
		config:      cfg,
		codec:       codec,
		locks:       locks,
		backend:     backend.NewUndeleted(b, cfg.entryLife(), locks.Done()),
		log:         log,
		locking:     newLocking(cfg.timeout, locks.Done()),
		flights:     newFlights[T](),
		private:     calls.NewSerial[[]outcome[T]](),
		generations: sync.OnceValue(newGenerations),
	}
	if cfg.hasLocal {
		c.local = local.New(b, c.groupKey(""), cfg.localEntries, cfg.localAge)
	}
	return c, nil
}

// Set stores value under key, in place of whatever a load in progress comes up
// with. A value that is too large or does not encode gives [core.ErrInvalid],
// and the key is deleted, so that the value it was to replace is not served.
// Other errors are as for [Cache.Delete].
func (c *Cache[T]) Set(ctx context.Context, key string, value T) error {
	if err := checkCall(ctx, key); err != nil {
		return err
	}
	return c.set(ctx, fixed(c.entryKey(key)), value)
}

// locator gives the key under which an entry is stored.
type locator func(context.Context) (string, error)

func fixed(key string) locator { return func(context.Context) (string, error) { return key, nil } }

func (c *Cache[T]) set(ctx context.Context, at locator, value T) error {
	body, err := c.codec.Encode(value)
	if err == nil {
		err = c.checkSize(body)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("dedupe: set: %w: %w", core.ErrInvalid, err), c.change(ctx, at, entry.Entry{}))
	}
	return c.change(ctx, at, entry.Entry{Kind: entry.Value, FreshUntil: c.config.freshFor(c.config.ttl), Body: body})
}

// Delete removes key. Once it has returned nil, no later Get in any process gets
// a value whose load began before it. If the server fails, the error matches
// [core.ErrUnavailable], and other processes may still get the old value. This
// Cache bypasses the key, and deletes it once it can. If the cause is the credentials,
// a permission or a missing table, the error matches [core.ErrRefused] too.
//
// With the context of a handler under idempotency.WithTransaction, Set and Delete take
// effect when that transaction ends.
func (c *Cache[T]) Delete(ctx context.Context, key string) error {
	if err := checkCall(ctx, key); err != nil {
		return err
	}
	return c.change(ctx, fixed(c.entryKey(key)), entry.Entry{})
}

// change stores e, or deletes the key if e has no answer. In an idempotency guard's transaction the
// source changes only at the commit, and until then anyone can load the old value again. So the key is
// deleted now, for the handler's own reads, and changed when the transaction has ended.
func (c *Cache[T]) change(ctx context.Context, at locator, e entry.Entry) error {
	atEnd := func(committed bool) {
		if !committed {
			e = entry.Entry{}
		}
		if err := c.replace(context.WithoutCancel(ctx), at, e); err != nil {
			c.log.Warn("could not change a key after its request's transaction", zap.Error(err))
		}
	}
	if !sqlstore.AtEnd(ctx, atEnd) {
		return c.replace(ctx, at, e)
	}
	_ = c.replace(ctx, at, entry.Entry{}) // after a failure this cache bypasses the key
	return nil
}

func (c *Cache[T]) replace(ctx context.Context, at locator, e entry.Entry) error {
	key, err := at(ctx)
	if err == nil {
		err = c.backend.Replace(ctx, key, e, c.config.keepFor(e))
		c.local.Invalidate(key) // a write that fails may still have been made
	}
	if e.Answers() {
		return writeError(ctx, "set", err)
	}
	return writeError(ctx, "delete", err)
}

func (c *Cache[T]) entryKey(key string) string { return c.prefix + ":" + key }

func (c *Cache[T]) noteKey(n entry.Nonce) string { return fmt.Sprintf("%s!%x", c.prefix, n) }

func (c *Cache[T]) lockName(n entry.Nonce) string { return fmt.Sprintf("dedupe:%s:%x", c.id, n) }

func (c *Cache[T]) checkSize(body []byte) error {
	if len(body) > c.config.maxSize {
		return fmt.Errorf("the value has %d bytes, and WithMaxSize allows %d", len(body), c.config.maxSize)
	}
	return nil
}

// checkCall refuses an empty key, which is most often an id that was never set:
// all such callers would get one another's values.
func checkCall(ctx context.Context, key string) error {
	if key == "" {
		return fmt.Errorf("dedupe: %w: the key is empty", core.ErrInvalid)
	}
	return ctx.Err()
}

func writeError(ctx context.Context, op string, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("dedupe: %s: %w", op, ctx.Err())
	case errors.Is(err, core.ErrRefused), errors.Is(err, core.ErrUnavailable):
		return fmt.Errorf("dedupe: %s: %w", op, unavailableError{err})
	}
	return fmt.Errorf("dedupe: %s: %w: %w", op, core.ErrUnavailable, err)
}
