package joblock

import (
	"context"
	"strconv"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// Place is the place in line that a put-back left for a job. The job system
// stores it with the job, because a deploy may change the name that the job's
// key gives, and nothing else would then say where the job stands.
type Place struct {
	Namespace, Lock, Marker string
	// Depth counts the lock middlewares outside the one that put the job back.
	// It lets each of several nested ones tell its own places from the others'.
	Depth int
}

type depthKey struct{}

// nest returns how many lock middlewares are outside the caller, and a context
// that counts the caller too.
func nest(ctx context.Context) (depth int, inner context.Context) {
	depth, _ = ctx.Value(depthKey{}).(int)
	return depth, context.WithValue(ctx, depthKey{}, depth+1)
}

// isInLine is false for no place, and for that of a deferred job, which has none in the lock.
func (p Place) isInLine() bool { return p.Lock != "" && p.Marker != jobdriver.OrderMarker }

// forget gives up the place, unless the job has already taken it again.
func (p Place) forget(parker *core.Parker, d jobdriver.Delivery) {
	if p.isInLine() {
		parker.Forget(jobdriver.ParkedJob{Job: jobdriver.Job{Namespace: p.Namespace, Queue: d.Queue, ID: d.ID}, Lock: p.Lock, Marker: p.Marker})
	}
}

// Name is a lock's name in JSON. A name may hold any bytes, but JSON cannot hold
// invalid UTF-8 and PostgreSQL refuses a NUL in it, so it is escaped as in Go.
type Name string

// MarshalText implements [encoding.TextMarshaler].
func (n Name) MarshalText() ([]byte, error) { return []byte(n.Escaped()), nil }

// Escaped returns the text that JSON has for the name.
func (n Name) Escaped() string {
	quoted := strconv.Quote(string(n))
	return quoted[1 : len(quoted)-1]
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Name) UnmarshalText(text []byte) error {
	name, err := strconv.Unquote(`"` + string(text) + `"`)
	*n = Name(name)
	return err
}
