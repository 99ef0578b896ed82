// Package zset applies an operation to a lock in the format of the Redis store, which docs/format.md
// gives. It keeps the writes in memory until the rules are done, so one that fails has changed nothing.
package zset

import (
	"errors"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// Kind is the type of a key's value.
type Kind int

// The kinds that a lock's key can have.
const (
	Missing Kind = iota
	String
	SortedSet
	Foreign
)

// Key is a key in Redis. Bounds are those of ZRANGEBYLEX.
type Key interface {
	Kind() Kind
	Text() string
	// First returns the first n members between two bounds, and Last the last n, backwards.
	First(from, to string, n int) []string
	Last(from, to string, n int) []string
	Count(from, to string) int
	// Slice returns the members with ranks from first to last.
	Slice(first, last int) []string

	// SetText makes the key a string, and Update a sorted set, that expires after life. The members
	// to add and to remove are each followed by a NUL.
	SetText(text []byte, life time.Duration)
	Update(add, remove []byte, life time.Duration)
	Delete()
}

// ErrUnreadable says that the key is damaged, another program's, or from a newer release.
var ErrUnreadable = errors.New("the key holds no lock that can be read")

// Applier has the memory that operations reuse. Its zero value is ready.
type Applier struct{ lock lock }

// Apply is [queue.Apply] for the lock in key.
func (a *Applier) Apply(key Key, op store.LockOp, at queue.Moment) (result store.Result, told []queue.Notification, err error) {
	// No method of a storage can fail, so one that meets damage ends the rules by a panic.
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case ErrUnreadable:
			err = ErrUnreadable
		default:
			err = fmt.Errorf("%T: %v", op, cause)
		}
	}()
	l := &a.lock
	l.open(key)
	result, told = queue.Apply(l, op, at)
	if l.wrote {
		l.commit(at.Now)
	}
	return result, told, nil
}

func mustRead(ok bool) {
	if !ok {
		panic(ErrUnreadable)
	}
}
