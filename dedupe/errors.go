package dedupe

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/core"
)

// A failed load leaves a note for its waiters in other processes. That has the error's text and,
// after a NUL each, the texts of the named errors that it matches.

// maxNoteLen bounds the error's own text.
const maxNoteLen = 1024

// usualErrors are named without [WithErrors].
var usualErrors = []error{sql.ErrNoRows, fs.ErrNotExist, context.Canceled, context.DeadlineExceeded, core.ErrDeadlock, ErrNotFound}

func encodeFailure(err error, named []error) []byte {
	text := strings.ReplaceAll(strings.TrimPrefix(err.Error(), ErrLoadFailed.Error()+": "), "\x00", "")
	note := []byte(text[:min(len(text), maxNoteLen)])
	for _, target := range named {
		if errors.Is(err, target) {
			note = fmt.Append(note, "\x00", target.Error())
		}
	}
	return note
}

func decodeFailure(note []byte, named []error) error {
	texts := strings.Split(string(note), "\x00")
	err := &remoteError{text: strings.ToValidUTF8(texts[0], ""), matches: []error{ErrLoadFailed}}
	for _, target := range named {
		if slices.Contains(texts[1:], target.Error()) {
			err.matches = append(err.matches, target)
		}
	}
	return err
}

// remoteError is the failure of another process's load.
type remoteError struct {
	text    string
	matches []error
}

func (e *remoteError) Error() string {
	return ErrLoadFailed.Error() + " in another process: " + e.text
}

func (e *remoteError) Unwrap() []error { return e.matches }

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
