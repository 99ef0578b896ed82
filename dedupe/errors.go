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

// unavailableError is a write that failed. Even if the server refused it, it matches
// core.ErrUnavailable, by which callers tell that an old value may remain.
type unavailableError struct{ error }

func (e unavailableError) Unwrap() []error { return []error{core.ErrUnavailable, e.error} }
