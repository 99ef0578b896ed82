package asynqlock

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/ordering"
)

// The keys of the sequences, which lua/sequence.lua describes. They share a slot, so
// that one script can keep the lists of names true.
const (
	orderPrefix     = "asynq:{qlock:order}:"
	allNamesKey     = orderPrefix + "names"
	waitingNamesKey = orderPrefix + "waiting"
)

func sequenceKey(name string) string { return orderPrefix + "s:" + name }

var (
	sequenceScript = newScript("sequence")
	orderedScript  = newScript("message", "ordered")
)

// sequencer keeps the order of tasks in asynq's own Redis.
type sequencer struct {
	*waker
	// slotted says that Redis has refused a script with the keys of several slots.
	slotted atomic.Bool
}

var _ core.Sequencer = (*sequencer)(nil)

// locator is what follows the ticket in a task's entry.
func locator(queue, id string) string { return url.QueryEscape(queue) + " " + url.QueryEscape(id) }

func parseEntry(name, entry string, position float64) (core.OrderedJob, error) {
	if parts := strings.Split(entry, " "); len(parts) == 4 && parts[0] == "1" {
		queue, _ := url.QueryUnescape(parts[2]) // with an empty one the task is not found
		id, _ := url.QueryUnescape(parts[3])
		return core.OrderedJob{Lock: name, Queue: queue, ID: id, Position: int64(position), Ticket: parts[1]}, nil
	}
	return core.OrderedJob{}, fmt.Errorf("asynqlock: the sequence of %q has an entry in an unknown format", name)
}

func backstop() int64 { return time.Now().Add(ordering.Backstop).Unix() }

// List implements [core.Sequencer].
func (s *sequencer) List(ctx context.Context, name string, after *core.OrderedJob, n int) ([]core.OrderedJob, error) {
	span := &redis.ZRangeBy{Min: "-inf", Max: "+inf", Count: int64(n)}
	if after != nil {
		span.Min = "(" + strconv.FormatInt(after.Position, 10)
	}
	entries, err := s.tasks.rdb.ZRangeByScoreWithScores(ctx, sequenceKey(name), span).Result()
	if err != nil {
		return nil, fmt.Errorf("asynqlock: read the sequence of %q: %w", name, err)
	}
	jobs := make([]core.OrderedJob, len(entries))
	for i, entry := range entries {
		if jobs[i], err = parseEntry(name, fmt.Sprint(entry.Member), entry.Score); err != nil {
			return nil, err
		}
	}
	return jobs, s.examine(ctx, jobs)
}

// Heads implements [core.Sequencer].
func (s *sequencer) Heads(ctx context.Context, names []string) ([]core.Sequence, error) {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = sequenceKey(name)
	}
	reply, err := sequenceScript.Run(ctx, s.tasks.rdb, keys, "heads").StringSlice()
	if err != nil {
		return nil, fmt.Errorf("asynqlock: read sequences: %w", err)
	}
	var heads []core.Sequence
	var firsts []core.OrderedJob
	for i, name := range names {
		position, _ := strconv.ParseFloat(reply[3*i+1], 64)
		length, _ := strconv.Atoi(reply[3*i+2])
		// A name that is empty or unreadable must not keep the others from being tended.
		if first, err := parseEntry(name, reply[3*i], position); err == nil {
			heads, firsts = append(heads, core.Sequence{Behind: min(length-1, core.MaxBehind)}), append(firsts, first)
		}
	}
	err = s.examine(ctx, firsts)
	for i := range heads {
		heads[i].First = firsts[i]
	}
	return heads, err
}

// Names implements [core.Sequencer].
func (s *sequencer) Names(ctx context.Context, after string, n int, waiting bool) ([]string, error) {
	key := allNamesKey
	if waiting {
		key = waitingNamesKey
	}
	return s.tasks.rdb.ZRangeByLex(ctx, key, &redis.ZRangeBy{Min: "(" + after, Max: "+", Count: int64(n)}).Result()
}

// Succeed implements [core.Sequencer].
func (s *sequencer) Succeed(ctx context.Context, job core.OrderedJob) error {
	return s.takeOut(ctx, "succeed", []core.OrderedJob{job})
}

// Remove implements [core.Sequencer].
func (s *sequencer) Remove(ctx context.Context, jobs []core.OrderedJob) error {
	return s.takeOut(ctx, "remove", jobs)
}

// Halt implements [core.Sequencer].
func (s *sequencer) Halt(ctx context.Context, job core.OrderedJob) error {
	_, err := s.each(ctx, "halt", []core.OrderedJob{job})
	return err
}

// takeOut voids the tasks' tickets before it removes their entries. The other way
// round, a crash would leave a task that passes for having a place.
func (s *sequencer) takeOut(ctx context.Context, verb string, jobs []core.OrderedJob) error {
	replies, err := s.each(ctx, verb, jobs)
	var entries []any
	for i, reply := range replies {
		if job := jobs[i]; reply == "out" {
			entries = append(entries, "1 "+job.Ticket+" "+locator(job.Queue, job.ID))
		}
	}
	if len(entries) == 0 {
		return err
	}
	name := jobs[0].Lock
	keys := []string{sequenceKey(name), allNamesKey, waitingNamesKey}
	return sequenceScript.Run(ctx, s.tasks.rdb, keys, append([]any{"remove", name}, entries...)...).Err()
}

// examine fills in what the tasks' own hashes say.
func (s *sequencer) examine(ctx context.Context, jobs []core.OrderedJob) error {
	replies, err := s.each(ctx, "examine", jobs)
	for i, reply := range replies {
		job, fields := &jobs[i], strings.SplitN(reply, " ", 6)
		if job.State = core.JobState(fields[0]); job.State == core.JobGone {
			continue
		}
		at, _ := strconv.ParseInt(fields[1], 10, 64)
		retried, _ := strconv.Atoi(fields[2])
		allowed, _ := strconv.Atoi(fields[3])
		if at > 0 {
			job.At = time.Unix(at, 0)
		}
		job.HasFailed, job.LastAttempt = retried > 0 || job.State == core.JobFailed, retried >= allowed
		job.HaltOnFailure, job.Halted, job.Type = fields[4] == "1" || fields[4] == "halted", fields[4] == "halted", fields[5]
	}
	return err
}

// each applies a verb of lua/ordered.lua to the tasks, and returns a reply for each.
func (s *sequencer) each(ctx context.Context, verb string, jobs []core.OrderedJob) ([]string, error) {
	// In a cluster each queue has its own slot, so each needs its own call.
	byQueue := map[string][]int{}
	for i, job := range jobs {
		byQueue[job.Queue] = append(byQueue[job.Queue], i)
	}
	replies := make([]string, len(jobs))
	for queue, indexes := range byQueue {
		var keys []string
		args := []any{verb, queuePrefix(queue), backstop()}
		for _, i := range indexes {
			keys, args = append(keys, taskKey(queue, jobs[i].ID)), append(args, jobs[i].Ticket, string(jobs[i].State))
		}
		reply, err := orderedScript.Run(ctx, s.tasks.rdb, keys, args...).StringSlice()
		if err != nil {
			return nil, fmt.Errorf("asynqlock: %s ordered tasks of queue %q: %w", verb, queue, err)
		}
		for n, i := range indexes {
			replies[i] = reply[n]
		}
	}
	return replies, nil
}
