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
	// First is the job that the others wait for. The next six fields are its own.
	First     Job             `json:"first"`
	Type      string          `json:"type"`
	State     jobdriver.State `json:"state"`
	At        time.Time       `json:"at,omitzero"`
	HasFailed bool            `json:"has_failed,omitempty"`
	Halted    bool            `json:"halted,omitempty"`
	// Worker is set if the job counts as running, and the lock shows no live worker for it.
	Worker Worker `json:"worker,omitempty"`
	Behind int    `json:"behind"`
	// Capped says that there may be more than Behind.
	Capped bool `json:"behind_capped,omitempty"`
	// Age is how long ago a worker saw this.
	Age int64 `json:"age_ms"`
}

// Worker says what has become of a running job's worker.
type Worker string

// What a lock can show of a worker that is not at work.
const (
	// WorkerGone has stopped renewing the job's lease.
	WorkerGone Worker = "gone"
	// WorkerUnseen has no request in the lock. It is gone, or the job has just begun or ended.
	WorkerUnseen Worker = "unseen"
)

// workerOf returns what the lock shows of the worker of a sequence's first job.
func (l *Lock) workerOf(s Sequence) Worker {
	switch h := l.Holder; {
	case s.State != jobdriver.Running:
		return ""
	case l.Status == Stalled && h.Zombie && h.Job != nil && h.Job.Queue == s.First.Queue && h.Job.ID == s.First.ID:
		return WorkerGone
	case l.Status == Free:
		return WorkerUnseen
	default:
		return ""
	}
}

// newSequence describes s at the time now of the store's clock.
func newSequence(s core.Sequence, now time.Time) Sequence {
	j := s.First
	return Sequence{
		First: Job{Namespace: s.Namespace, Queue: j.Queue, ID: j.ID}, Type: j.Type, State: j.State, At: j.At.UTC(),
		HasFailed: j.HasFailed, Halted: j.Halted, Behind: s.Behind, Capped: s.Behind >= jobdriver.MaxBehind,
		Age: max(now.Sub(s.Time), 0).Milliseconds(),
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
	case s.Worker == WorkerUnseen:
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
	if s.Halted && s.State != jobdriver.Gone {
		said = append(said, "The halt ends when that job is retried and succeeds, or is deleted. Do either in its job system.")
	}
	if s.Worker != "" {
		said = append(said, "Any process with the ordered middleware retries such a job after one liveness timeout. If none runs, start one.")
	}
	if age, old := s.age(); old {
		said = append(said, "That is what a worker saw "+age+" ago.")
	}
	return said
}

// standing continues a sentence about the first job.
func (s Sequence) standing() string {
	switch s.State {
	case jobdriver.Ready:
		return "is ready, and so waits for a worker or for the lock"
	case jobdriver.Running:
		return map[Worker]string{
			"":           "is running",
			WorkerGone:   "was running, but its worker is gone",
			WorkerUnseen: "was running, but does not hold the lock: unless it has just begun or ended, its worker is gone",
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
