package report

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// No lock knows of an ordered job behind the first, so only its job system can say where it stands.

const (
	// maxProbed bounds the sequences that are read to learn which job systems have ordered jobs.
	maxProbed = 100
	// findTimeout bounds the wait for the job systems, for a caller who has no deadline.
	findTimeout = 10 * time.Second
)

// Location is what the job systems say of the jobs with one id.
type Location struct {
	// Locks are those under which such jobs are ordered. Each has one in Jobs.
	Locks []Lock
	// Stored says what became of the others. Unreached says which job systems could not be asked.
	Stored, Unreached []string
}

// Locate looks for a job, which text names as for [JobID], in the job systems that the client can reach.
func Locate(ctx context.Context, locks *core.Client, text string) (where Location, _ error) {
	jobs, err := findStored(ctx, locks, text)
	if id := JobID(text); id != text && len(jobs) == 0 && err == nil {
		jobs, err = findStored(ctx, locks, id)
	}
	if err != nil {
		where.Unreached = []string{"A job system could not be asked: " + Message(err.Error())}
	}
	for _, stored := range jobs {
		lock := NewLock(core.LockInfo{})
		if stored.Sequence != "" && len(stored.Sequence) <= core.MaxNameLen {
			var err error
			if lock, err = Read(ctx, locks, stored.Sequence); err != nil {
				return Location{}, err
			}
		}
		// A name that is not in use here may be that of another application, which shares the job system's server.
		if lock.IsIdle() {
			where.Stored = append(where.Stored, explainStored(stored))
			continue
		}
		lock.place(stored)
		where.Locks = append(where.Locks, lock)
	}
	if len(jobs) == 0 && err == nil {
		where.Unreached = explainUnreached(ctx, locks)
	}
	return where, nil
}

// explainStored is for a job that no lock is known to hold up.
func explainStored(stored jobdriver.StoredJob) string {
	job, first := Job{Queue: stored.Queue, ID: stored.ID}, Job{Queue: stored.FirstQueue, ID: stored.FirstID}
	said := fmt.Sprintf("Its job system has job %s in the state %s.", job.String(), Text(stored.State))
	if first.ID == "" || first.isSame(job) {
		return said
	}
	return said + " It is behind the ordered job " + first.String() + ", but no worker has reported their lock here. " +
		"Check --prefix, and that a process with the middleware runs."
}

// findStored leaves half of the time that ctx has, so that a job system which hangs is not taken for the store.
func findStored(ctx context.Context, locks *core.Client, id string) ([]jobdriver.StoredJob, error) {
	limit := findTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = time.Until(deadline) / 2
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return locks.FindJob(ctx, id)
}

// place notes that an ordered job has the lock's name.
func (l *Lock) place(stored jobdriver.StoredJob) {
	place := Place{Job: Job{Queue: stored.Queue, ID: stored.ID}}
	first := Job{Queue: stored.FirstQueue, ID: stored.FirstID}
	if i := slices.IndexFunc(l.Sequences, func(s Sequence) bool { return first.isSame(s.First) }); i >= 0 {
		place.Job.Namespace, first = l.Sequences[i].First.Namespace, l.Sequences[i].First
	}
	if first.ID != "" && !first.isSame(place.Job) {
		place.Behind = &first
	}
	l.Jobs = []Place{place}
}

// explainUnreached says how to reach each job system that has ordered jobs waiting, and that the client
// cannot ask. That shows in its not finding their first job.
func explainUnreached(ctx context.Context, locks *core.Client) (said []string) {
	probed, read := map[string]bool{}, 0
	for s, err := range locks.Sequences(ctx, "") {
		if read++; err != nil || read > maxProbed {
			break
		}
		if s.Behind == 0 || probed[s.Namespace] {
			continue
		}
		probed[s.Namespace] = true
		if jobs, _ := findStored(ctx, locks, s.First.Queue+"/"+s.First.ID); len(jobs) == 0 {
			said = append(said, fmt.Sprintf("It may be behind an ordered job of %s, which only that job system knows. "+
				"Give %s to qlock show or qlock dashboard, or mount the dashboard on a client that has the middleware.",
				Text(s.Namespace), flagFor(s.Namespace)))
		}
	}
	return said
}

// flagFor goes by the start of a default namespace.
func flagFor(namespace string) string {
	if system, _, _ := strings.Cut(namespace, ":"); system == "asynq" || system == "river" {
		return "--" + system + " URL"
	}
	return "--asynq URL or --river URL"
}

// Standing is where a job stands in one lock.
type Standing struct {
	// Request is nil unless it holds the lock or is in its line.
	Request *Request `json:"job,omitempty"`
	// IsFirst says that it is the first job of one of the sequences. Behind is that job, if it is another.
	IsFirst bool `json:"job_is_first,omitempty"`
	Behind  *Job `json:"job_behind,omitempty"`
	// Said has it in words.
	Said []string `json:"-"`
}

// StandingOf looks for a job in the lock's line, among its holders, and then in the job systems.
func (d *Detail) StandingOf(ctx context.Context, locks *core.Client, text string) (Standing, error) {
	request, err := findRequest(ctx, locks, d.Name, text)
	if err != nil {
		return Standing{}, err
	}
	return d.complete(ctx, locks, text, Standing{Request: request})
}

// StandingOutside is StandingOf for a job that is known to have no request in the lock.
func (d *Detail) StandingOutside(ctx context.Context, locks *core.Client, text string) (Standing, error) {
	return d.complete(ctx, locks, text, Standing{})
}

func (d *Detail) complete(ctx context.Context, locks *core.Client, text string, s Standing) (Standing, error) {
	s.IsFirst = slices.ContainsFunc(d.Sequences, func(q Sequence) bool { return q.First.Is(text) })
	var elsewhere []string
	if s.Request == nil && !s.IsFirst {
		where, err := Locate(ctx, locks, text)
		if err != nil {
			return s, err
		}
		elsewhere = s.take(where, d.Lock)
	}
	s.Said = append([]string{"Job " + Text(JobID(text)) + " " + s.predicate()}, elsewhere...)
	return s, nil
}

// take sets s from where, if that has the job under the lock. Otherwise it returns what else is known.
func (s *Standing) take(where Location, lock Lock) (elsewhere []string) {
	for _, other := range where.Locks {
		if other.Name == lock.Name {
			s.Behind = other.Jobs[0].Behind
			s.IsFirst = s.Behind == nil
			return nil
		}
		elsewhere = append(elsewhere, "It is an ordered job of "+Text(other.Name)+".")
	}
	if lock.Behind() == 0 {
		where.Unreached = nil
	}
	return slices.Concat(elsewhere, where.Stored, where.Unreached)
}

// IsKnown reports whether there is more to say than that the job has nothing to do with the lock.
func (s Standing) IsKnown() bool {
	return s.Request != nil || s.IsFirst || s.Behind != nil || len(s.Said) > 1
}

// predicate continues a sentence about the job.
func (s Standing) predicate() string {
	const first = "is the first of the ordered jobs, and "
	switch {
	case s.Behind != nil:
		return "waits for job " + s.Behind.String() + ", the first of the ordered jobs."
	case s.IsFirst && s.Request == nil:
		return first + "any others wait for it."
	case s.IsFirst:
		return first + standingInLock(s.Request)
	default:
		return standingInLock(s.Request)
	}
}

func standingInLock(job *Request) string {
	switch {
	case job == nil:
		return "neither holds this lock nor is in its line."
	case job.State == core.StateHeld:
		return fmt.Sprintf("has held the lock for %s.", job.Age())
	case job.WaitsFor != "":
		return fmt.Sprintf("is number %s in line, and waits for another of its locks, %s.", Number(job.Position), Text(job.WaitsFor))
	default:
		return fmt.Sprintf("is number %s in line (%s), there for %s.", Number(job.Position), job.State, job.Age())
	}
}
