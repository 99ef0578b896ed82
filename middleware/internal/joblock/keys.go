package joblock

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/queuedlock/qlock/core"
)

// The key helpers of both middlewares. Each panics on nonsense, in the name of the
// middleware pkg.

// Fixed returns a key that gives every job the same name.
func Fixed[J any](pkg, name string) func(context.Context, J) (string, error) {
	if name == "" || len(name) > core.MaxNameLen {
		panic(fmt.Errorf("%s: %w", pkg, Invalid("Fixed needs a name of 1 to %d bytes", core.MaxNameLen)))
	}
	return func(context.Context, J) (string, error) { return name, nil }
}

// ByType returns a key that asks the one for the job's type, if keys has one.
func ByType[J any, K ~func(context.Context, J) (string, error)](pkg string, typeOf func(J) string, keys map[string]K) K {
	keys = maps.Clone(keys)
	mustHave[J](pkg, "ByType", slices.Collect(maps.Values(keys)))
	return func(ctx context.Context, job J) (string, error) {
		if key := keys[typeOf(job)]; key != nil {
			return key(ctx, job)
		}
		return "", nil
	}
}

// FirstOf returns a key that asks each of keys, until one gives a name or an error.
func FirstOf[J any, K ~func(context.Context, J) (string, error)](pkg string, keys []K) K {
	keys = slices.Clone(keys)
	mustHave[J](pkg, "FirstOf", keys)
	return func(ctx context.Context, job J) (string, error) {
		for _, key := range keys {
			if name, err := key(ctx, job); name != "" || err != nil {
				return name, err
			}
		}
		return "", nil
	}
}

func mustHave[J any, K ~func(context.Context, J) (string, error)](pkg, helper string, keys []K) {
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key K) bool { return key == nil }) {
		panic(fmt.Errorf("%s: %w", pkg, Invalid("%s needs key functions, none of them nil", helper)))
	}
}
