package dedupe

import (
	"context"
	"errors"
	"time"
)

// store keeps entries. Where a method takes several keys, each has an outcome of its own.
type store interface {
	// read returns the entries as of some moments after read was called.
	read(ctx context.Context, keys ...string) []found
	// swap applies each change whose condition holds, and returns the entries that the
	// keys then have. One that it wrote comes without its body. No change is sent twice
	// if once is set: after a broken connection the error is then errUnsure.
	swap(ctx context.Context, once bool, changes ...change) []found
	// note stores e, whatever is there.
	note(ctx context.Context, key string, e entry, ttl time.Duration) error
	// replace is note that tells the local tiers, and that deletes the key if e has no answer.
	replace(ctx context.Context, key string, e entry, ttl time.Duration) error
}

var errUnsure = errors.New("the connection broke during a write")

// found is a key's entry, or why that is not known.
type found struct {
	entry entry
	err   error
}

// change is a conditional write.
type change struct {
	key      string
	from     string // the header expected
	to       entry
	keepBody bool          // the stored body stays, and to's is ignored
	ttl      time.Duration // deletes the key unless it is positive
}

// errorOf returns the first of the errors.
func errorOf(all []found) error {
	for _, f := range all {
		if f.err != nil {
			return f.err
		}
	}
	return nil
}
