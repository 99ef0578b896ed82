package asynqlock

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core/jobdriver"
)

var orderedScript = newScript("message", "copies", "ordered")

// today is the date under which asynq keeps a queue's statistics.
func today() string { return time.Now().UTC().Format(time.DateOnly) }

// Refresh implements [jobdriver.Sequencer].
func (s *sequencer) Refresh(ctx context.Context, job jobdriver.OrderedJob) (jobdriver.OrderedJob, error) {
	jobs := []jobdriver.OrderedJob{job}
	err := s.examine(ctx, "examine", "", jobs)
	return jobs[0], err
}

// Keys implements [jobdriver.Sequencer].
func (s *sequencer) Keys(ctx context.Context, jobs []jobdriver.OrderedJob) ([]string, error) {
	replies, err := s.each(ctx, "payload", "", jobs, nil)
	names := make([]string, len(replies))
	for i, reply := range replies {
		if payload, exists := strings.CutPrefix(reply, "+"); exists {
			names[i] = s.guard.StoredName(ctx, asynq.NewTask(jobs[i].Type, []byte(payload)))
		}
	}
	return names, err
}

// Begin implements [jobdriver.Sequencer].
func (s *sequencer) Begin(ctx context.Context, job jobdriver.OrderedJob) error {
	_, err := s.one(ctx, "begin", job, "")
	return err
}

// Touch implements [jobdriver.Sequencer].
func (s *sequencer) Touch(ctx context.Context, job jobdriver.OrderedJob) error {
	_, err := s.one(ctx, "touch", job, "")
	return err
}

// Succeed implements [jobdriver.Sequencer].
func (s *sequencer) Succeed(ctx context.Context, job jobdriver.OrderedJob) error {
	_, err := s.takeOut(ctx, "succeed", []jobdriver.OrderedJob{job}, nil)
	return err
}

// Remove implements [jobdriver.Sequencer].
func (s *sequencer) Remove(ctx context.Context, jobs []jobdriver.OrderedJob) error {
	_, err := s.takeOut(ctx, "remove", jobs, func(job jobdriver.OrderedJob) string { return string(job.State) })
	return err
}

// Skip implements [jobdriver.Sequencer].
func (s *sequencer) Skip(ctx context.Context, jobs []jobdriver.OrderedJob) ([]jobdriver.OrderedJob, error) {
	result := string(skippedFor(jobs[0].Lock))
	return s.takeOut(ctx, "skip", jobs, func(jobdriver.OrderedJob) string { return result })
}

// Halt implements [jobdriver.Sequencer].
func (s *sequencer) Halt(ctx context.Context, job jobdriver.OrderedJob) error {
	_, err := s.one(ctx, "halt", job, "")
	return err
}

// Rescue implements [jobdriver.Sequencer].
func (s *sequencer) Rescue(ctx context.Context, job jobdriver.OrderedJob) (bool, error) {
	reply, err := s.one(ctx, "rescue", job, job.Heartbeat)
	return reply == "done", err
}

// Promise implements [jobdriver.Sequencer].
func (s *sequencer) Promise(ctx context.Context, job jobdriver.OrderedJob) error {
	_, err := s.one(ctx, "promise", job, fmt.Sprintf("%d %t", job.RunBy.UnixMilli(), job.MustRun))
	return err
}

// examine fills in what the tasks' own hashes say. The verb is "list" for tasks that were just
// found in their sequences, and else "examine".
func (s *sequencer) examine(ctx context.Context, verb string, in space, jobs []jobdriver.OrderedJob) error {
	replies, err := s.each(ctx, verb, string(in), jobs, func(job jobdriver.OrderedJob) string { return job.Lock })
	for i, reply := range replies {
		parseExamined(&jobs[i], reply)
	}
	return err
}

// parseExamined reads a reply of the verb examine.
func parseExamined(job *jobdriver.OrderedJob, reply string) {
	const (
		state = iota
		at
		heartbeat
		retried
		allowed
		archived
		rescued
		halt
		deadline
		due
		delay
		runBy
		mustRun
		taskType
	)
	fields := strings.SplitN(reply, " ", taskType+1)
	if job.State = jobdriver.State(fields[state]); job.State == jobdriver.Gone {
		return
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(fields[i]) // the script writes no other text
		return n
	}
	instant := func(i int, unit time.Duration) time.Time {
		if n, _ := strconv.ParseInt(fields[i], 10, 64); n > 0 {
			return time.UnixMilli(n * unit.Milliseconds())
		}
		return time.Time{}
	}
	job.Type, job.Heartbeat = fields[taskType], fields[heartbeat]
	job.At, job.Deadline = instant(at, time.Second), instant(deadline, time.Second)
	job.Failures, job.Rescued = number(retried)+number(archived), fields[rescued] == "1" // asynq counts only retries
	job.HasFailed, job.LastAttempt = job.Failures > 0 || job.State == jobdriver.Failed, number(retried) >= number(allowed)
	job.HaltOnFailure, job.Halted = fields[halt] == "1" || fields[halt] == "halted", fields[halt] == "halted"
	job.Due, job.Delay = instant(due, time.Millisecond), time.Duration(number(delay))*time.Millisecond
	job.RunBy, job.MustRun = instant(runBy, time.Millisecond), fields[mustRun] == "true"
}

// one is each for a single task.
func (s *sequencer) one(ctx context.Context, verb string, job jobdriver.OrderedJob, text string) (string, error) {
	replies, err := s.each(ctx, verb, today(), []jobdriver.OrderedJob{job}, func(jobdriver.OrderedJob) string { return text })
	if err != nil {
		return "", err
	}
	return replies[0], nil
}

// each applies a verb of lua/ordered.lua to the tasks, and returns a reply for each. The verb says
// what shared is, and what text gives for each task, if that is not nil.
func (s *sequencer) each(ctx context.Context, verb, shared string, jobs []jobdriver.OrderedJob, text func(jobdriver.OrderedJob) string) ([]string, error) {
	// In a cluster each queue has its own slot, so each needs its own call.
	byQueue := map[string][]int{}
	for i, job := range jobs {
		byQueue[job.Queue] = append(byQueue[job.Queue], i)
	}
	replies := make([]string, len(jobs))
	for queue, indexes := range byQueue {
		var keys []string
		args := []any{queuePrefix(queue), verb, shared}
		for _, i := range indexes {
			own := ""
			if text != nil {
				own = text(jobs[i])
			}
			keys, args = append(keys, taskKey(queue, jobs[i].ID)), append(args, jobs[i].Ticket, own)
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
