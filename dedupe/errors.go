package dedupe

import (
	"errors"

	"github.com/queuedlock/qlock/core"
)

var (
	// ErrNotFound is what a loader returns, wrapped or not, to say that the key
	// has no value. That answer is cached (see [WithNotFoundTTL]), and
	// [Cache.Get] reports it as ErrNotFound.
	ErrNotFound = errors.New("dedupe: not found")

	// ErrLoadFailed matches the error of a load that failed, panicked or timed
	// out. In the process that ran the loader it also wraps the loader's error;
	// in the others it carries that error's text, and matches those that [WithErrors] names.
	ErrLoadFailed = errors.New("dedupe: load failed")
)

var errUnpublished = errors.New("the change is made, but caches with WithLocal were not told, since Redis refuses to publish it: check the ACL")

// refusalError is a write that Redis refused. It matches core.ErrUnavailable, by
// which callers tell that an old value may remain, as well as core.ErrRefused.
type refusalError struct{ cause error }

func (e refusalError) Error() string { return core.ErrRefused.Error() + ": " + e.cause.Error() }

func (e refusalError) Unwrap() []error { return []error{core.ErrRefused, core.ErrUnavailable, e.cause} }
