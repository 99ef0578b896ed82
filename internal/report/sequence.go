package report

import (
	"fmt"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// freshFor is the age up to which a summary is shown as the present.
const freshFor = 5 * time.Second

// Sequence is a [core.Sequence].
type Sequence struct {
	// First is the job that the others wait for. The fields up to Worker are its own.
	First     Job             `json:"first"`
	Type      string          `json:"type"`
	State     jobdriver.State `json:"state"`
	At        time.Time       `json:"at,omitzero"`
	HasFailed bool            `json:"has_failed,omitempty"`
	Halted    bool            `json:"halted,omitempty"`
	// LastAttempt and HaltOnFailure say what follows if it fails.
	LastAttempt   bool `json:"last_attempt,omitempty"`
	HaltOnFailure bool `json:"halt_on_failure,omitempty"`
	// Worker is set if the job should have a worker, and the lock shows no live one for it.
	Worker Worker `json:"worker,omitempty"`
	Behind int    `json:"behind"`
	// Capped says that there may be more than Behind.
	Capped bool `json:"behind_capped,omitempty"`
	// Age is how long ago a worker saw this.
	Age int64 `json:"age_ms"`

	inLine bool // First is known to be in the lock's line
}

// Worker says what has become of a job's worker.
type Worker string

// What a lock can show of a worker that is not at work.
const (
	// WorkerGone has stopped renewing the job's lease.
	WorkerGone Worker = "gone"
	// WorkerUnseen has no request in the lock. It is gone or lacks the policy, or the job has just begun or ended.
	WorkerUnseen Worker = "unseen"
	// WorkerNone has taken a job that is ready, or long due.
	WorkerNone Worker = "none"
)

// overdueAfter is how long a job system may take to see that a job is due, with room to spare.
const overdueAfter = 15 * time.Second

// workerOf returns what the lock shows of the worker of a sequence's first job.
func (l *Lock) workerOf(s Sequence) Worker {
	switch h := l.Holder; {
	case s.State == jobdriver.Ready && l.IsIdle(), s.isOverdue():
		return WorkerNone
	case s.State != jobdriver.Running:
		return ""
	case l.Status == Stalled && h.Zombie && h.Job.isSame(s.First):
		return WorkerGone
	case l.Status == Free:
		return WorkerUnseen
	default:
		return ""
	}
}

// isOverdue goes by the time at which a worker saw the job.
func (s Sequence) isOverdue() bool {
	seen := time.Now().Add(-time.Duration(s.Age) * time.Millisecond)
	return s.State == jobdriver.Scheduled && !s.At.IsZero() && seen.Sub(s.At) > overdueAfter
}

// newSequence describes s at the time now of the store's clock.
func newSequence(s core.Sequence, now time.Time) Sequence {
	j := s.First
	return Sequence{
		First: Job{Namespace: s.Namespace, Queue: j.Queue, ID: j.ID}, Type: j.Type, State: j.State, At: j.At.UTC(),
		HasFailed: j.HasFailed, Halted: j.Halted, LastAttempt: j.LastAttempt, HaltOnFailure: j.HaltOnFailure,
		Behind: s.Behind, Capped: s.Behind >= jobdriver.MaxBehind, Age: max(now.Sub(s.Time), 0).Milliseconds(),
	}
}

// Brief sums the sequence up for a cell of a table.
func (s Sequence) Brief() string {
	text := "job " + s.First.String() + " " + s.briefState() + ", " + s.atLeast() + Number(s.Behind) + " behind"
	if age, old := s.age(); old {
		text += " (" + age + " ago)"
	}
	return text
}

func (s Sequence) briefState() string {
	switch {
	case s.Halted:
		return "halted it"
	case s.Worker == WorkerGone:
		return "has lost its worker"
	case s.Worker != "":
		return "has no worker"
	case s.State != jobdriver.Scheduled || s.At.IsZero():
		return "is " + Text(string(s.State))
	case time.Until(s.At) <= 0:
		return "is due"
	case s.HasFailed:
		return "retries in " + Duration(time.Until(s.At))
	default:
		return "starts in " + Duration(time.Until(s.At))
	}
}

// explain says what the sequence waits for. named tells it from those of other namespaces.
func (s Sequence) explain(named bool) []string {
	subject, job := "Ordered jobs", fmt.Sprintf("job %s (%s)", s.First.String(), Text(s.Type))
	if named {
		subject += " of " + Text(s.First.Namespace)
	}
	verb := "wait for"
	if s.Halted {
		verb = "are halted by"
	}
	said := []string{fmt.Sprintf("%s %s %s, which %s.", subject, verb, job, s.standing()), s.explainBehind()}
	if remedy := s.remedy(); remedy != "" {
		said = append(said, remedy)
	}
	if age, old := s.age(); old {
		said = append(said, "That is what a worker saw "+age+" ago. If no process with the ordered middleware runs, start one.")
	}
	return said
}

// remedy says what to do about the first job, unless it will go on by itself.
func (s Sequence) remedy() string {
	checkQueue := "Check that workers serve the queue " + Text(s.First.Queue) + " and are not all busy, and that it is not paused."
	switch {
	case s.Halted && s.State != jobdriver.Gone:
		return "The halt ends when that job is retried and succeeds, or is deleted. Do either in its job system."
	case s.Worker == WorkerNone:
		return checkQueue
	case s.Worker != "":
		return "Any process with the ordered middleware retries such a job after one liveness timeout. If none runs, start one."
	case s.State == jobdriver.Ready && !s.inLine:
		return "If it is not in this lock's line, no worker has taken it. " + checkQueue
	case s.State == jobdriver.Scheduled && s.HasFailed:
		return "Its job system shows why it failed. Fix that and wait, or run or delete the job there."
	case s.State == jobdriver.Scheduled:
		return "Wait, or run or delete that job in its job system."
	case s.State == jobdriver.Deferred:
		return `If that lasts, look for "could not wake" in the workers' logs.`
	default:
		return ""
	}
}

// explainFailure says what becomes of the later jobs if the first one's attempt fails.
func (s Sequence) explainFailure() string {
	start := "Job " + s.First.String() + " is the first of the ordered jobs. If it fails for the eviction, "
	switch {
	case s.LastAttempt && s.HaltOnFailure:
		return start + "it has no attempt left, and halts the later ones."
	case s.LastAttempt:
		return start + "it has no attempt left, and the next one starts."
	default:
		return start + "its retry comes before the later ones, unless its policy skips it for one of them."
	}
}

// standing continues a sentence about the first job.
func (s Sequence) standing() string {
	switch s.State {
	case jobdriver.Ready:
		return s.readiness()
	case jobdriver.Running:
		return map[Worker]string{
			"":           "is running",
			WorkerGone:   "was running, but its worker is gone",
			WorkerUnseen: "was running, but does not hold the lock: unless it has just begun or ended, its worker is gone or lacks the ordered policy",
		}[s.Worker]
	case jobdriver.Scheduled:
		return s.schedule()
	case jobdriver.Deferred:
		return "has yet to be woken"
	case jobdriver.Failed:
		return "has failed for good"
	case jobdriver.Gone:
		return "is finished or deleted, so the next is about to be woken"
	default:
		return "is in the unknown state " + Text(string(s.State))
	}
}

func (s Sequence) readiness() string {
	switch {
	case s.inLine:
		return "is in this lock's line"
	case s.Worker == WorkerNone:
		return "is ready, but no worker has taken it"
	default:
		return "is ready, and so waits for a worker or for the lock"
	}
}

func (s Sequence) schedule() string {
	if s.At.IsZero() {
		return "is pending, with no time set"
	}
	at, left := s.At.Format(time.DateTime+" MST"), time.Until(s.At)
	switch {
	case left <= 0 && s.HasFailed:
		return fmt.Sprintf("was due to retry at %s, %s ago", at, Duration(-left))
	case left <= 0:
		return fmt.Sprintf("was scheduled for %s, %s ago", at, Duration(-left))
	case s.HasFailed:
		return fmt.Sprintf("retries at %s, in %s", at, Duration(left))
	default:
		return fmt.Sprintf("is scheduled for %s, in %s", at, Duration(left))
	}
}

func (s Sequence) explainBehind() string {
	switch {
	case s.Behind <= 0:
		return "No job is behind it."
	case s.Behind == 1:
		return "There is 1 job behind it."
	default:
		return "There are " + s.atLeast() + Count(s.Behind, "job") + " behind it."
	}
}

func (s Sequence) atLeast() string {
	if s.Capped {
		return "at least "
	}
	return ""
}

func (s Sequence) age() (_ string, old bool) {
	age := time.Duration(s.Age) * time.Millisecond
	return Duration(age), age > freshFor
}
