package riverlock

import (
	"strconv"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// orderedRow is what the queries on sequences give of a row.
type orderedRow struct {
	Name                           joblock.Name
	ID, Position                   int64
	Queue, Kind, Mark, Halt, Owner string
	State                          rivertype.JobState
	// Due is the scheduled_at that a parked job had, if it is one.
	At, Created, Due time.Time
	Heartbeat        string
	Client           string // that fetched it last
	Attempt, Errors  int
	MaxAttempts      int    `json:"max_attempts"`
	Error            string // the last
	Cancelling       int
	Promise          promise
}

// promise has the fields that [jobdriver.Sequencer.Promise] stores.
type promise struct {
	RunBy   time.Time `json:"at"`
	MustRun bool      `json:"must_run,omitempty"`
}

// isOwner reports whether the fields with a value of ownerKey were written for a job.
func isOwner(owner, kind string, id int64) bool {
	return owner == "" || owner == kind || owner == strconv.FormatInt(id, 10)
}

func (r orderedRow) job() jobdriver.OrderedJob {
	job := jobdriver.OrderedJob{
		Lock: string(r.Name), Queue: r.Queue, ID: strconv.FormatInt(r.ID, 10), Type: r.Kind, Position: r.Position,
		State: r.state(), Heartbeat: r.Heartbeat,
		HasFailed: r.Errors > 0, Failures: r.Errors, Rescued: r.Error == jobdriver.RescueError || r.Error == riverRescueError,
		HaltOnFailure: r.Halt != "", Halted: r.Halt == hasHalted,
		Due: r.At, RunBy: r.Promise.RunBy, MustRun: r.Promise.MustRun,
	}
	attempt := r.Attempt // its present or next one
	if job.State != jobdriver.Running {
		attempt++
	}
	job.LastAttempt = attempt >= r.MaxAttempts
	job.Ticket = strconv.Itoa(attempt - r.Errors) // what successKey is to record
	if job.State == jobdriver.Scheduled && r.State != rivertype.JobStatePending {
		job.At = r.At
	}
	if !r.Due.IsZero() {
		job.Due = r.Due
	}
	if r.Errors == 0 { // or its time is that of a retry
		job.Delay = job.Due.Sub(r.Created)
	}
	if r.Cancelling != 0 {
		job.Deadline = r.Created // River cancels a running job when its delivery ends
	}
	return job
}

func (r orderedRow) state() jobdriver.State {
	parked := isParked(&rivertype.JobRow{State: r.State, Attempt: r.Attempt}, notes{Mark: r.Mark})
	switch {
	case !isOwner(r.Owner, r.Kind, r.ID), r.State == rivertype.JobStateCompleted:
		return jobdriver.Gone
	case r.State == rivertype.JobStateRunning:
		return jobdriver.Running
	case r.State == rivertype.JobStateCancelled && r.Cancelling != 0:
		return jobdriver.Gone
	case r.State == rivertype.JobStateCancelled, r.State == rivertype.JobStateDiscarded:
		return jobdriver.Failed // only an operator's cancellation leaves a mark, and not a worker's
	case parked && r.Mark == mark(jobdriver.OrderMarker, r.Attempt):
		return jobdriver.Deferred
	case parked, r.State == rivertype.JobStateAvailable && !r.At.After(time.Now()):
		return jobdriver.Ready
	default:
		return jobdriver.Scheduled
	}
}
