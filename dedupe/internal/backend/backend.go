// Package backend keeps a cache's entries: in Redis, in a SQL database, or in memory.
package backend

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

// Backend keeps entries. Where a method takes several keys, they differ, and each has an outcome
// of its own. An error matches core.ErrRefused if the server is there but will not do it.
type Backend interface {
	// Read returns the entries as of some moments after Read was called.
	Read(ctx context.Context, keys ...string) []Found
	// Swap applies each change whose condition holds, and returns the entries that the
	// keys then have. One that it wrote may come without its body. No change is sent twice
	// if once is set: after a broken connection the error is then [ErrUnsure].
	Swap(ctx context.Context, once bool, changes ...Change) []Found
	// Note stores e, whatever is there. It fails only if the server does not answer.
	Note(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error
	// Replace stores e, or deletes the key if e has no answer, and tells the watchers.
	Replace(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error
	// Watch tells w of every Replace in any process, until the cache is closed.
	Watch(w Watcher)
}

// Watcher keeps copies of entries.
type Watcher interface {
	// Invalidate says that a key has been replaced.
	Invalidate(key string)
	// Reset says that any key may have been, and that no more is known until TrustUntil.
	Reset()
	// TrustUntil says that all was told that happened more than 3 s before end.
	TrustUntil(end time.Time)
}

// trustFor is how far a watcher may lag. dedupe.WithLocal states it.
const trustFor = 3 * time.Second

// Config sets up a backend on a server.
type Config struct {
	// Channel is the name under which the cache's changes are told.
	Channel string
	// Timeout is how long the server may answer none of the calls before it counts as down.
	Timeout time.Duration
	Log     *zap.Logger
	// Undecodable is told of an entry that is read as absent, because it is damaged.
	Undecodable func(key string, err error)
	// Closed ends the background work.
	Closed <-chan struct{}
}

// ErrUnsure says that a write may have been made.
var ErrUnsure = errors.New("the connection broke during a write")

// Found is a key's entry, or why that is not known.
type Found struct {
	Entry entry.Entry
	Err   error
}

// Change is a conditional write.
type Change struct {
	Key      string
	From     string // the header expected
	To       entry.Entry
	KeepBody bool          // the stored body stays, and To's is ignored
	TTL      time.Duration // deletes the key unless it is positive
}

// FirstError returns the first of the errors.
func FirstError(all []Found) error {
	for _, f := range all {
		if f.Err != nil {
			return f.Err
		}
	}
	return nil
}
