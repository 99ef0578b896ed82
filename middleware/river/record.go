package riverlock

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Record is what the middleware has noted on a job.
type Record struct {
	// Parked says that the job is snoozed to wait for its lock or for earlier jobs,
	// and not by its worker or after a failure.
	Parked bool
	// Skipped says that the job was completed unrun, by its policy.
	Skipped bool
	// Lock names the lock for which the job is parked or was skipped.
	Lock string
}

// RecordOf reads the middleware's notes on a job.
func RecordOf(job *rivertype.JobRow) Record {
	switch notes := notesOf(job); {
	case isParked(job, notes):
		return Record{Parked: true, Lock: string(notes.Wait.Lock)}
	case job.State == rivertype.JobStateCompleted && notes.Skipped != "":
		return Record{Skipped: true, Lock: string(notes.Skipped)}
	default:
		return Record{}
	}
}

// The middleware's fields in a job's metadata. The tags of notes repeat them.
const (
	// markKey says which park snoozed the job. A wake removes it.
	markKey = "qlock_park"
	// waitKey holds a waitNote, from a park until the next delivery.
	waitKey = "qlock_wait"
	// passedKey says that a woken job has gone ahead of this one.
	passedKey = "qlock_passed"
	// skippedKey names the lock for which the job was skipped.
	skippedKey = "qlock_skipped"
	// parkedCancelKey holds the value of cancelKey while the job is parked.
	parkedCancelKey = "qlock_cancelled"
)

// cancelKey is River's field for the time at which an operator has cancelled a job.
const cancelKey = "cancel_attempted_at"

// notes is what this package reads of a job's metadata.
type notes struct {
	Mark    string       `json:"qlock_park"`
	Wait    waitNote     `json:"qlock_wait"`
	Skipped joblock.Name `json:"qlock_skipped"`
	Success *int         `json:"qlock_success"`
	Order   joblock.Name `json:"qlock_order"`
	Space   *string      `json:"qlock_space"`
	Owner   string       `json:"qlock_for"`
	Passed  bool         `json:"qlock_passed"`

	ParkedCancel *json.RawMessage `json:"qlock_cancelled"`

	// These are River's.
	CancelledAt *json.RawMessage           `json:"cancel_attempted_at"`
	Step        string                     `json:"river:resumable_step"`
	Cursors     map[string]json.RawMessage `json:"river:resumable_cursor"`
}

func notesOf(job *rivertype.JobRow) (n notes) {
	_ = json.Unmarshal(job.Metadata, &n) // an unreadable field holds no note
	return n
}

// waitNote is a parked job's place, and the ScheduledAt that its snooze and its
// wake overwrite.
type waitNote struct {
	Namespace   joblock.Name `json:"namespace,omitempty"`
	Lock        joblock.Name `json:"lock"`
	Marker      string       `json:"marker"`
	Depth       int          `json:"depth"`
	ScheduledAt time.Time    `json:"scheduled_at"`
}

func (w waitNote) place() joblock.Place {
	return joblock.Place{Namespace: string(w.Namespace), Lock: string(w.Lock), Marker: w.Marker, Depth: w.Depth}
}

// mark includes the attempt, so that it stops matching after a failure that the
// middleware never saw, such as a crash.
func mark(marker string, attempt int) string { return marker + "@" + strconv.Itoa(attempt) }

// isParked takes in the available state, in which River leaves a short snooze.
func isParked(job *rivertype.JobRow, n notes) bool {
	snoozed := job.State == rivertype.JobStateScheduled || job.State == rivertype.JobStateAvailable
	return snoozed && strings.HasSuffix(n.Mark, mark("", job.Attempt))
}
