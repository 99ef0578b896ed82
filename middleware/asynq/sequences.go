package asynqlock

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/bounded"
)

var (
	sequenceScript = newScript("sequence")
	runningScript  = newScript("running")
)

// sequencer keeps the order of tasks in asynq's own Redis. This file has its methods that work on
// the sequences, and ordered_tasks.go those that work on the tasks.
type sequencer struct {
	*waker
	spaces spaces
	// slotted says that Redis has refused a script with the keys of several slots.
	slotted atomic.Bool
}

var _ jobdriver.Sequencer = (*sequencer)(nil)

// locator is what follows the ticket in a task's entry.
func locator(queue, id string) string { return url.QueryEscape(queue) + " " + url.QueryEscape(id) }

func parseEntry(name, entry string, position float64) (jobdriver.OrderedJob, error) {
	if parts := strings.Split(entry, " "); len(parts) == 4 && parts[0] == "1" {
		queue, _ := url.QueryUnescape(parts[2]) // with an empty one the task is not found
		id, _ := url.QueryUnescape(parts[3])
		return jobdriver.OrderedJob{Lock: name, Queue: queue, ID: id, Position: int64(position), Ticket: parts[1]}, nil
	}
	return jobdriver.OrderedJob{}, fmt.Errorf("asynqlock: the sequence of %q has an entry in an unknown format", name)
}

// withEntries returns args followed by the jobs' entries.
func withEntries(jobs []jobdriver.OrderedJob, args ...any) []any {
	for _, job := range jobs {
		args = append(args, "1 "+job.Ticket+" "+locator(job.Queue, job.ID))
	}
	return args
}

// List implements [jobdriver.Sequencer].
func (s *sequencer) List(ctx context.Context, name string, after *jobdriver.OrderedJob, n int) ([]jobdriver.OrderedJob, error) {
	in, err := s.spaces.get(ctx, false)
	if err != nil {
		return nil, err
	}
	return s.list(ctx, in, name, after, n)
}

func (s *sequencer) list(ctx context.Context, in space, name string, after *jobdriver.OrderedJob, n int) ([]jobdriver.OrderedJob, error) {
	span := &redis.ZRangeBy{Min: "-inf", Max: "+inf", Count: int64(n)}
	if after != nil {
		span.Min = "(" + strconv.FormatInt(after.Position, 10)
	}
	entries, err := bounded.Call(ctx, func() ([]redis.Z, error) { // as in runBounded
		return s.tasks.rdb.ZRangeByScoreWithScores(ctx, in.sequence(name), span).Result()
	})
	if err != nil {
		return nil, fmt.Errorf("asynqlock: read the sequence of %q: %w", name, err)
	}
	jobs := make([]jobdriver.OrderedJob, len(entries))
	for i, entry := range entries {
		if jobs[i], err = parseEntry(name, fmt.Sprint(entry.Member), entry.Score); err != nil {
			return nil, err
		}
	}
	return jobs, s.examine(ctx, "list", in, jobs)
}

// Heads implements [jobdriver.Sequencer].
func (s *sequencer) Heads(ctx context.Context, names []string) ([]jobdriver.Head, error) {
	in, err := s.spaces.get(ctx, false)
	if err != nil {
		return nil, err
	}
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = in.sequence(name)
	}
	reply, err := runBounded(ctx, sequenceScript, s.tasks.rdb, keys, "heads").StringSlice()
	if err != nil {
		return nil, fmt.Errorf("asynqlock: read sequences: %w", err)
	}
	var heads []jobdriver.Head
	var firsts []jobdriver.OrderedJob
	for i, name := range names {
		fields := reply[4*i:]
		position, _ := strconv.ParseFloat(fields[1], 64)
		first, err := parseEntry(name, fields[0], position)
		if err != nil {
			continue // a name that is empty or unreadable must not keep the others from being checked
		}
		length, _ := strconv.Atoi(fields[3])
		head := jobdriver.Head{Behind: min(length-1, jobdriver.MaxBehind)}
		if joined, err := strconv.ParseFloat(fields[2], 64); err == nil {
			head.Since = time.UnixMicro(int64(joined))
		}
		heads, firsts = append(heads, head), append(firsts, first)
	}
	err = s.examine(ctx, "list", in, firsts)
	for i := range heads {
		heads[i].First = firsts[i]
	}
	return heads, err
}

// Names implements [jobdriver.Sequencer].
func (s *sequencer) Names(ctx context.Context, after string, n int, waiting bool) ([]string, error) {
	in, err := s.spaces.get(ctx, false)
	if err != nil {
		return nil, err
	}
	return s.tasks.rdb.ZRangeByLex(ctx, in.names(waiting), &redis.ZRangeBy{Min: "(" + after, Max: "+", Count: int64(n)}).Result()
}

// Running implements [jobdriver.Sequencer].
func (s *sequencer) Running(ctx context.Context) (jobs []jobdriver.OrderedJob, _ error) {
	in, err := s.spaces.get(ctx, false)
	if err != nil {
		return nil, err
	}
	queues, err := s.tasks.queues(ctx)
	if err != nil {
		return nil, fmt.Errorf("asynqlock: list the queues: %w", err)
	}
	for _, queue := range queues {
		prefix := queuePrefix(queue)
		reply, err := runningScript.Run(ctx, s.tasks.rdb, []string{prefix + "active"}, prefix, string(in)).StringSlice()
		if err != nil {
			return nil, fmt.Errorf("asynqlock: list the active tasks of queue %q: %w", queue, err)
		}
		for task := range slices.Chunk(reply, 3) {
			jobs = append(jobs, jobdriver.OrderedJob{Queue: queue, ID: task[0], Ticket: task[1], Lock: task[2]})
		}
	}
	err = s.examine(ctx, "examine", in, jobs)
	return slices.DeleteFunc(jobs, func(job jobdriver.OrderedJob) bool { return job.State != jobdriver.Running }), err
}

// Move implements [jobdriver.Sequencer].
func (s *sequencer) Move(ctx context.Context, jobs []jobdriver.OrderedJob, name string) error {
	in, err := s.spaces.get(ctx, false)
	if err != nil {
		return err
	}
	from := jobs[0].Lock
	keys := append(in.keys(from), in.keys(name)...)
	if err := runBounded(ctx, sequenceScript, s.tasks.rdb, keys, withEntries(jobs, "move", from, name)...).Err(); err != nil {
		return fmt.Errorf("asynqlock: move tasks to the sequence of %q: %w", name, err)
	}
	moved := slices.Clone(jobs)
	for i := range moved {
		moved[i].Lock = name
	}
	return s.examine(ctx, "list", in, moved)
}

// takeOut applies a verb that voids the tasks' tickets, and then removes their entries. The other
// way round, a crash would leave a task that passes for having a place. It returns those removed.
func (s *sequencer) takeOut(ctx context.Context, verb string, jobs []jobdriver.OrderedJob, text func(jobdriver.OrderedJob) string) ([]jobdriver.OrderedJob, error) {
	replies, err := s.each(ctx, verb, today(), jobs, text)
	var out []jobdriver.OrderedJob
	for i, reply := range replies {
		if reply == "out" {
			out = append(out, jobs[i])
		}
	}
	if len(out) == 0 {
		return nil, err
	}
	in, err := s.spaces.get(ctx, false)
	if err != nil {
		return out, err
	}
	name := jobs[0].Lock
	return out, runBounded(ctx, sequenceScript, s.tasks.rdb, in.keys(name), withEntries(out, "remove", name)...).Err()
}
