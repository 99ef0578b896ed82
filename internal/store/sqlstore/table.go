package sqlstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/driver"
)

// TableName is the name of a table of values.
type TableName string

// The tables of values, which have the same columns.
const (
	Replies TableName = "qlock_replies"
	Cache   TableName = "qlock_cache"
)

const (
	// unlimitedPoolCalls is how many calls a table makes at once on a pool with no limit. Without
	// one, a burst would open connections until the server refuses them to everyone.
	unlimitedPoolCalls = 8
	// expiredBatch bounds the values that one transaction of the clean-up removes.
	expiredBatch = 256
)

// Value is what a key holds. Its head is short, and tells it from the key's other values. A key
// without a value has an empty one.
type Value struct {
	Head string
	Body []byte
}

// TableConfig sets up a [Table].
type TableConfig struct {
	Name TableName
	// Timeout is how long the database may answer none of the table's calls before they fail.
	// Time in the queue does not count while it answers others.
	Timeout time.Duration
	// Done ends the background work.
	Done <-chan struct{}
}

// Table keeps values that expire, by the database's clock. Its errors are those of a [Store], or
// that of the call's context. A write may still take effect after an error.
type Table struct {
	config TableConfig
	sql    builder
	name   string // as statements have it
	runner *bounded.Runner[any]
	// spare has the table's one spare connection while nobody uses it, or nil if that is not open.
	spare chan Conn
	// startUpkeep starts the clean-up, on its first call.
	startUpkeep func()

	// preparedRead reads one value. unprepared says that the server refuses it, as some poolers do.
	preparedRead string
	unprepared   atomic.Bool
	// directAt is the time before which TryRead does not try, in Unix nanoseconds.
	directAt atomic.Int64
}

// OpenTable returns a table in the database of b. It does no I/O.
func OpenTable(b driver.Backend, config TableConfig) (*Table, error) {
	db, err := databaseOf(b)
	if err != nil {
		return nil, err
	}
	t := &Table{config: config, sql: builder{db}, name: db.Table(string(config.Name)), spare: make(chan Conn, 1)}
	t.spare <- nil
	t.startUpkeep = sync.OnceFunc(func() { go t.upkeep() })
	t.preparedRead = "SELECT head, body, (" + t.sql.ReadOnly() + ")::text FROM " + t.name + " WHERE id = $1 AND " + t.isLive()
	limit := db.PoolSize()
	if limit == 0 || isEmbedded(db) { // there, reads must not queue behind a write that waits
		limit = unlimitedPoolCalls
	}
	t.runner = bounded.NewRunner[any](bounded.Config{
		Limit: limit, Timeout: config.Timeout, MaxTimeouts: 5, Done: config.Done,
		IsAnswer: func(err error) bool { return errors.Is(err, store.ErrRefused) },
		IsOutage: func(err error) bool { return !errors.Is(err, store.ErrRefused) },
	})
	return t, nil
}

// Fits reports whether the server takes a body of n bytes, as far as that is known.
func (t *Table) Fits(n int) bool {
	const rest = 4 << 10 // of a statement, beside the body in hexadecimal
	limited, ok := t.sql.Database.(Limited)
	return !ok || limited.MaxStatement() == 0 || 2*n+rest <= limited.MaxStatement()
}

// HasOneWriter reports whether a [Tx] keeps every other writer out of the database.
func (t *Table) HasOneWriter() bool { return isEmbedded(t.sql.Database) }

// idOf returns the id of a key's row. Only a shortened key has the greatest length, so no key can
// be chosen to give another's id.
func idOf(key string) string {
	if len(key) < maxKey {
		return key
	}
	return shorten(key+"~", maxKey)
}

// now returns an expression for the time.
func (t *Table) now() string {
	if now := t.sql.Now(); now != "" {
		return now
	}
	return number(time.Now().UnixMicro())
}

func (t *Table) isLive() string { return "expires > " + t.now() }

// isExpired has a subquery, which is read once, and so can use the index.
func (t *Table) isExpired() string { return "expires <= (SELECT " + t.now() + ")" }

// upkeep removes expired values and closes the spare connection, until the table is done. After a
// failure the next round, or another process, makes up for it.
func (t *Table) upkeep() {
	ctx, cancel := background.Until(t.config.Done)
	defer cancel()
	defer t.closeSpare()
	for background.Sleep(ctx, upkeepEvery) {
		for start := time.Now(); t.cleanUp(ctx) && time.Since(start) < upkeepEvery/2; {
			continue
		}
		t.closeSpare()
	}
}

// cleanUp removes a batch of what has expired, and reports whether there may be more.
func (t *Table) cleanUp(ctx context.Context) (more bool) {
	found, err := t.query(ctx, t.sql.text(""), t.isExpired()+" ORDER BY expires LIMIT "+number(expiredBatch))
	if err != nil || len(found) == 0 {
		return false
	}
	ids := slices.Collect(maps.Keys(found))
	return t.remove(ctx, "id IN "+t.sql.in(ids...)+" AND "+t.isExpired()) == nil && len(ids) == expiredBatch
}
