package store

import (
	"context"
	"fmt"
	"time"
)

// Quarantine says for how long a backend grants nothing after it may have lost data.
type Quarantine int

// The kinds of quarantine.
const (
	// DefaultQuarantine lasts a liveness timeout, but under a second on a new server.
	DefaultQuarantine Quarantine = iota
	// StrictQuarantine lasts a liveness timeout on a new server too.
	StrictQuarantine
	// NoQuarantine accepts a second holder.
	NoQuarantine
)

// ErrEvicting is the refusal of a backend whose quarantine cannot end.
var ErrEvicting = fmt.Errorf("%w: Redis keeps evicting keys, and so could grant a held lock again: "+
	"set its maxmemory-policy to noeviction, or accept two holders with core.WithoutQuarantine", ErrRefused)

// NotYetError turns an [Acquire] away during the short quarantine of a new server. Nobody
// holds the lock, so the caller should not see that wait as a busy lock. It asks again after Wait.
type NotYetError struct{ Wait time.Duration }

// Error implements error.
func (e NotYetError) Error() string { return e.Unwrap().Error() }

// Unwrap returns a [TransientError].
func (NotYetError) Unwrap() error {
	return TransientError("a new Redis server grants its first lock after 0.7 s")
}

type bestEffortKey struct{}

// BestEffort returns a context for operations that may grant their lock in a quarantine.
func BestEffort(ctx context.Context) context.Context {
	return context.WithValue(ctx, bestEffortKey{}, true)
}

// IsBestEffort reports whether ctx comes from [BestEffort].
func IsBestEffort(ctx context.Context) bool { return ctx.Value(bestEffortKey{}) != nil }
