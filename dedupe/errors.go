package dedupe

import "errors"

var (
	// ErrNotFound is what a loader returns, wrapped or not, to say that the key
	// has no value. That answer is cached (see [WithNotFoundTTL]), and
	// [Cache.Get] reports it as ErrNotFound.
	ErrNotFound = errors.New("dedupe: not found")

	// ErrLoadFailed matches the error of a load that failed, panicked or timed
	// out. In the process that ran the loader it also wraps the loader's error;
	// in the others it carries only that error's text.
	ErrLoadFailed = errors.New("dedupe: load failed")
)
