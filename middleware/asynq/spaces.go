package asynqlock

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync/atomic"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/joblookup"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Applications with namespaces of their own may share a Redis, so each namespace keeps its
// sequences in a key space. The first to need one gets the space "", which is where a release
// without key spaces has them all.

var spacesKey = space("").key("spaces")

// space is the part of the sequences' keys that tells namespaces apart.
type space string

func (s space) key(rest string) string { return joblookup.AsynqOrder(string(s), rest) }

func (s space) sequence(name string) string { return s.key("s:" + name) }

func (s space) names(waiting bool) string {
	if waiting {
		return s.key("waiting")
	}
	return s.key("names")
}

// keys returns what lua/sequence.lua calls a sequence's keys.
func (s space) keys(name string) []string {
	return []string{s.sequence(name), s.names(false), s.names(true)}
}

// spaces finds one namespace's key space.
type spaces struct {
	rdb       redis.UniversalClient
	namespace string // as the user gave it, or empty
	settled   atomic.Pointer[space]
}

// get returns the space. Only a caller that adds a task may take one, since a process that only
// reads, such as the command, may have been given the wrong namespace.
func (s *spaces) get(ctx context.Context, take bool) (space, error) {
	if settled := s.settled.Load(); settled != nil {
		return *settled, nil
	}
	digest := sha256.Sum256([]byte(s.namespace))
	reply, err := runBounded(ctx, sequenceScript, s.rdb, []string{spacesKey}, "space", s.namespace, hex.EncodeToString(digest[:8]), take).StringSlice()
	if err != nil {
		return "", fmt.Errorf("asynqlock: find the keys of the sequences: %w", err)
	}
	found := space(reply[0])
	if reply[1] == "1" {
		s.settled.Store(&found)
	}
	return found, nil
}

// adopt moves the sequence name from another space to this one, as is needed when an application's
// namespace has changed.
func (s *sequencer) adopt(ctx context.Context, from space, name string) error {
	own, err := s.spaces.get(ctx, true)
	if err != nil || own == from {
		return err
	}
	return runBounded(ctx, sequenceScript, s.tasks.rdb, append(from.keys(name), own.keys(name)...), "adopt", name, name).Err()
}

// adoptDelivered adopts the sequence of a task that is being delivered, unless that only passes
// through this middleware.
func (s *sequencer) adoptDelivered(ctx context.Context, task *asynq.Task, stored storedTask) error {
	ctx, cancel := context.WithTimeout(ctx, joblock.Stay(ctx))
	defer cancel()
	own, err := s.spaces.get(ctx, true)
	if err != nil || own == stored.space || s.guard.StoredName(ctx, task) == "" {
		return err
	}
	return s.adopt(ctx, stored.space, stored.sequence)
}

// adoptEarlier is for a task that is about to join. It adopts that name's sequence from the space ""
// if the first task there has the same queue and type, and so is this application's.
func (s *sequencer) adoptEarlier(ctx context.Context, j joining) error {
	if j.space == "" {
		return nil
	}
	earlier, err := s.list(ctx, "", j.Lock, nil, 1)
	if err != nil || len(earlier) == 0 || earlier[0].Queue != j.Queue || earlier[0].Type != j.Type {
		return err
	}
	return s.adopt(ctx, "", j.Lock)
}
