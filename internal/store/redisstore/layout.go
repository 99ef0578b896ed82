package redisstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
)

// layout says where the keys behind a client's one address are. A sharding proxy
// sends a script to the server of its first key, and reports no error for the
// others, so only a test can tell.
type layout int32

const (
	// unknown is treated as if the keys were spread.
	unknown layout = iota
	// oneServer holds every key, so one script call may have several.
	oneServer
	// slotted refuses a call with keys of several slots.
	slotted
	// spread has keys on other servers than the one that a SCAN reaches.
	spread
)

const (
	// probeKeys is how many keys a probe writes. All fall on one of two equal
	// shards once in two billion times.
	probeKeys = 32
	// probeGap is the least time between two probes for batches.
	probeGap = 10 * time.Second
)

var errSpread = fmt.Errorf("%w: locks cannot be listed through an address with several servers behind it, "+
	"such as a sharding proxy, or one node of a cluster without a redis.ClusterClient", store.ErrRefused)

// endpoint is what a store has learnt of its layout.
type endpoint struct {
	layout    atomic.Int32
	nextProbe schedule
}

func (e *endpoint) get() layout { return layout(e.layout.Load()) }

func (e *endpoint) set(l layout) { e.layout.Store(int32(l)) }

// due reports whether the caller should probe. It says so to one caller at a time.
func (e *endpoint) due() bool { return e.get() == unknown && e.nextProbe.claim(probeGap) }

// groups splits calls into those that can share a command.
func (a *batchAttempt) groups(calls []call) [][]call {
	// A command is under the quarantine or not as a whole, and goes to the module or not.
	for _, is := range []func(call) bool{call.isBestEffort, a.suitsModule} {
		if isNot := func(c call) bool { return !is(c) }; slices.ContainsFunc(calls, is) && slices.ContainsFunc(calls, isNot) {
			return append(a.groups(slices.DeleteFunc(slices.Clone(calls), is)), a.groups(slices.DeleteFunc(slices.Clone(calls), isNot))...)
		}
	}
	s := a.node.store
	if s.endpoint.get() == oneServer || s.target.Cluster == nil && sameKey(calls) {
		return [][]call{calls}
	}
	if s.target.Cluster == nil && s.endpoint.due() {
		go func() { _, _ = s.probeLayout(s.life) }()
	}
	return singly(calls)
}

func sameKey(calls []call) bool {
	return !slices.ContainsFunc(calls, func(c call) bool { return c.key != calls[0].key })
}

func singly(calls []call) [][]call { return slices.Collect(slices.Chunk(calls, 1)) }

// probeLayout writes keys one by one, and has one script call delete them. It
// finds them all only if one server has them all. The error says why a probe has shown nothing.
func (s *Store) probeLayout(ctx context.Context) (layout, error) {
	keys := make([]string, probeKeys)
	pipe := s.target.Client.Pipeline()
	for i := range keys {
		keys[i] = s.keys.scratch("probe-" + rand.Text())
		pipe.Set(ctx, keys[i], "1", probeGap)
	}
	_, err := pipe.Exec(ctx)
	var found int
	if err == nil {
		found, err = s.target.Client.Eval(ctx, "return redis.call('DEL', unpack(KEYS))", keys).Int()
	}
	switch {
	case redisx.IsMoved(err), err == nil && found < probeKeys:
		return spread, nil // not kept, since a loss of data during the probe looks the same
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		s.endpoint.set(slotted)
	case err != nil:
		return s.endpoint.get(), err
	case s.target.Client.Do(ctx, "hello").Err() == nil:
		// HELLO rules out the proxies that have one server today, and two tomorrow.
		s.endpoint.set(oneServer)
	}
	return s.endpoint.get(), nil
}

// checkListable fails if a SCAN would show only some of the locks.
func (s *Store) checkListable(ctx context.Context) error {
	if s.target.Cluster != nil || s.endpoint.get() != unknown {
		return nil
	}
	found, err := callRedis(ctx, func() (layout, error) {
		found, _ := s.probeLayout(ctx) // a user who may only read can still list
		return found, nil
	})
	if found == spread {
		return errSpread
	}
	return err
}
