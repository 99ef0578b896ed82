package riverlock

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/memo"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// spaceFor returns the value of spaceKey for the namespace that a user has given, or for none.
func spaceFor(namespace string) string {
	if namespace == "" {
		return ""
	}
	digest := sha256.Sum256([]byte(namespace))
	return hex.EncodeToString(digest[:8])
}

// sequencer keeps the order of jobs in their own rows.
type sequencer struct {
	*waker
	sql *statements

	adopting sync.Mutex
	adopted  map[[2]string]bool

	signed    memo.Map[string, time.Time] // when this process last wrote a signature
	findings  memo.Map[string, finding]
	unordered unorderedJobs
}

var _ jobdriver.Sequencer = (*sequencer)(nil)

// query is queryJSON for a query on sequences.
func query[T any](ctx context.Context, t *table, sql string, args ...any) (T, error) {
	result, err := queryJSON[T](ctx, t, sql, args...)
	if err != nil {
		return result, fmt.Errorf("riverlock: read ordered jobs: %w", err)
	}
	return result, nil
}

// jobs runs a query that gives orderedRows.
func (s *sequencer) jobs(ctx context.Context, sql string, args ...any) ([]jobdriver.OrderedJob, error) {
	rows, err := query[[]orderedRow](ctx, s.table, sql, args...)
	return slicex.Map(rows, orderedRow.job), err
}

func (s *sequencer) write(ctx context.Context, sql string, args ...any) error {
	if err := s.table.exec.Exec(ctx, sql, args...); err != nil {
		return fmt.Errorf("riverlock: update ordered jobs: %w", err)
	}
	return nil
}

// changed returns those of the jobs that a statement has marked with change.
func (s *sequencer) changed(ctx context.Context, jobs []jobdriver.OrderedJob, change string) ([]jobdriver.OrderedJob, error) {
	ids, err := query[[]int64](ctx, s.table, s.sql.get(ctx).changed, idsOf(jobs), change)
	return slices.DeleteFunc(slices.Clone(jobs), func(job jobdriver.OrderedJob) bool { return !slices.Contains(ids, parseID(job.ID)) }), err
}

func idsOf(jobs []jobdriver.OrderedJob) string {
	return idList(slicex.Map(jobs, func(job jobdriver.OrderedJob) int64 { return parseID(job.ID) }))
}

// idList returns a JSON array.
func idList(ids []int64) string {
	list, _ := json.Marshal(ids) // numbers always encode
	return string(list)
}

func escape(name string) string { return joblock.Name(name).Escaped() }

// List implements [jobdriver.Sequencer].
func (s *sequencer) List(ctx context.Context, name string, after *jobdriver.OrderedJob, n int) ([]jobdriver.OrderedJob, error) {
	from := int64(-1)
	if after != nil {
		from = after.Position
	}
	return s.jobs(ctx, s.sql.get(ctx).list, escape(name), from, n)
}

// Refresh implements [jobdriver.Sequencer].
func (s *sequencer) Refresh(ctx context.Context, job jobdriver.OrderedJob) (jobdriver.OrderedJob, error) {
	jobs, err := s.jobs(ctx, s.sql.get(ctx).byID, parseID(job.ID))
	if len(jobs) == 0 {
		job.State = jobdriver.Gone
		return job, err
	}
	return jobs[0], nil
}

// Heads implements [jobdriver.Sequencer].
func (s *sequencer) Heads(ctx context.Context, names []string) ([]jobdriver.Head, error) {
	type head struct {
		First  orderedRow
		Length int
		Since  time.Time
	}
	escaped := make([]joblock.Name, len(names))
	for i, name := range names {
		escaped[i] = joblock.Name(name)
	}
	wanted, _ := json.Marshal(escaped) // a Name always encodes
	rows, err := query[[]head](ctx, s.table, s.sql.get(ctx).heads, string(wanted), jobdriver.MaxBehind+1)
	heads := make([]jobdriver.Head, len(rows))
	for i, row := range rows {
		heads[i] = jobdriver.Head{First: row.First.job(), Behind: row.Length - 1, Since: row.Since}
	}
	return heads, err
}

// Names implements [jobdriver.Sequencer].
func (s *sequencer) Names(ctx context.Context, after string, n int, waiting bool) ([]string, error) {
	sql := s.sql.get(ctx).allNames
	if waiting {
		sql = s.sql.get(ctx).waitingNames
	}
	escaped, err := query[[]joblock.Name](ctx, s.table, sql, escape(after), n)
	names := make([]string, len(escaped))
	for i, name := range escaped {
		names[i] = string(name)
	}
	return names, err
}

// Keys implements [jobdriver.Sequencer]. The key function sees as much of a job as at its insert.
func (s *sequencer) Keys(ctx context.Context, jobs []jobdriver.OrderedJob) ([]string, error) {
	args, err := query[map[string]json.RawMessage](ctx, s.table, s.sql.get(ctx).args, idsOf(jobs))
	names := make([]string, len(jobs))
	for i, job := range jobs {
		if encoded, exists := args[job.ID]; exists {
			names[i] = s.guard.StoredName(ctx, &rivertype.JobRow{Kind: job.Type, EncodedArgs: encoded})
		}
	}
	return names, err
}

// Begin implements [jobdriver.Sequencer].
func (s *sequencer) Begin(ctx context.Context, job jobdriver.OrderedJob) error {
	return s.write(ctx, s.sql.get(ctx).begin, parseID(job.ID))
}

// Touch implements [jobdriver.Sequencer].
func (s *sequencer) Touch(ctx context.Context, job jobdriver.OrderedJob) error {
	return s.write(ctx, s.sql.get(ctx).touch, idsOf([]jobdriver.OrderedJob{job}))
}

// Succeed implements [jobdriver.Sequencer].
func (s *sequencer) Succeed(ctx context.Context, job jobdriver.OrderedJob) error {
	net, _ := strconv.Atoi(job.Ticket) // orderedRow has put it there
	return s.write(ctx, s.sql.get(ctx).succeed, parseID(job.ID), net)
}

// Halt implements [jobdriver.Sequencer].
func (s *sequencer) Halt(ctx context.Context, job jobdriver.OrderedJob) error {
	return s.write(ctx, s.sql.get(ctx).halt, parseID(job.ID))
}

// Remove implements [jobdriver.Sequencer].
func (s *sequencer) Remove(ctx context.Context, jobs []jobdriver.OrderedJob) error {
	unfinished := slices.ContainsFunc(jobs, func(job jobdriver.OrderedJob) bool {
		return job.State != jobdriver.Gone && job.State != jobdriver.Failed
	})
	return s.write(ctx, s.sql.get(ctx).remove, escape(jobs[0].Lock), idsOf(jobs), unfinished)
}

// Move implements [jobdriver.Sequencer].
func (s *sequencer) Move(ctx context.Context, jobs []jobdriver.OrderedJob, name string) error {
	return s.write(ctx, s.sql.get(ctx).move, escape(jobs[0].Lock), idsOf(jobs), escape(name))
}

// Rescue implements [jobdriver.Sequencer].
func (s *sequencer) Rescue(ctx context.Context, job jobdriver.OrderedJob) (bool, error) {
	change := rand.Text()
	if err := s.write(ctx, s.sql.get(ctx).rescue, parseID(job.ID), job.Heartbeat, change, jobdriver.RescueError); err != nil {
		return false, err
	}
	_ = s.table.announce(ctx, []string{job.Queue}) // River also polls
	rescued, err := s.changed(ctx, []jobdriver.OrderedJob{job}, change)
	return len(rescued) > 0, err
}

// Promise implements [jobdriver.Sequencer].
func (s *sequencer) Promise(ctx context.Context, job jobdriver.OrderedJob) error {
	text, err := json.Marshal(promise{job.RunBy.UTC(), job.MustRun})
	if err != nil {
		return err
	}
	return s.write(ctx, s.sql.get(ctx).promise, parseID(job.ID), string(text))
}

// Skip implements [jobdriver.Sequencer].
func (s *sequencer) Skip(ctx context.Context, jobs []jobdriver.OrderedJob) ([]jobdriver.OrderedJob, error) {
	change := rand.Text()
	if err := s.write(ctx, s.sql.get(ctx).skip, escape(jobs[0].Lock), idsOf(jobs), change); err != nil {
		return nil, err
	}
	return s.changed(ctx, jobs, change)
}

// adopt takes over the sequences that an application has left in another space, by changing its
// namespace. They are those with a job of the same queue and kind as one that it works. It looks
// once for each such pair, and again if force is set.
func (s *sequencer) adopt(ctx context.Context, job *rivertype.JobRow, force bool) error {
	s.adopting.Lock() // other deliveries must not pass the jobs that are being taken over
	defer s.adopting.Unlock()
	pair := [2]string{job.Queue, job.Kind}
	if s.adopted[pair] && !force {
		return nil
	}
	s.adopted[pair] = true
	if s.guard.StoredName(ctx, job) == "" { // it only passes through this middleware
		return nil
	}
	return s.write(ctx, s.sql.get(ctx).adopt, job.Queue, job.Kind)
}
