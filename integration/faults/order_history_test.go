package faults

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

var orderQueues = []string{"first", "second"}

// orderedJob is what a producer is told to enqueue.
type orderedJob struct {
	Key   string `json:"key"`
	Lock  string `json:"lock"`
	Queue string `json:"queue"`
	Plan  plan   `json:"plan,omitempty"`
	// Bare jobs are enqueued without the middleware.
	Bare bool `json:"bare,omitempty"`
	// OneTry jobs have no retry.
	OneTry bool `json:"one_try,omitempty"`
	// Latest jobs have PolicyLatest, and names of their own.
	Latest bool `json:"latest,omitempty"`
}

// stored returns the job as its system has it. Its name there is its key.
func (j orderedJob) stored() fleet.Job {
	data, _ := json.Marshal(j) // it has only strings and booleans
	stored := fleet.Job{Name: j.Key, Key: j.Lock, Queue: j.Queue, Retries: manyRetries, Data: string(data)}
	if j.OneTry {
		stored.Retries = 0
	}
	return stored
}

func jobIn(stored fleet.Job) (j orderedJob) {
	_ = json.Unmarshal([]byte(stored.Data), &j) // stored encoded it
	return j
}

// plan is what is to go wrong with a job, if anything.
type plan string

const (
	failsOnce   plan = "fails once"
	snoozesOnce plan = "snoozes once"
	// failsOutside fails once in middleware further out, after the handler has returned nil.
	failsOutside plan = "fails outside"
	givesUp      plan = "gives up"
	// rollsBack is a rejected duplicate on asynq, which has no transactions.
	rollsBack plan = "rolls back"
)

// happening is a step in a job's life, or a fault.
type happening string

// The steps in a job's life.
const (
	enqueueBegan    happening = "enqueue began"
	enqueueReturned happening = "enqueue returned"
	// jobStored says that the job exists, though its enqueue will not return.
	jobStored        happening = "stored"
	jobRolledBack    happening = "rolled back"
	jobDeferred      happening = "deferred"
	jobRevoked       happening = "revoked"
	lockGranted      happening = "got its lock"
	runStarted       happening = "started"
	runFailed        happening = "failed"
	runSnoozed       happening = "snoozed"
	runGaveUp        happening = "failed for good"
	runFailedOutside happening = "failed outside the middleware"
	// runSucceeded is noted outside all middleware, where a job would commit its work.
	runSucceeded happening = "succeeded"
	// successRecorded is the release of the lock after that.
	successRecorded happening = "success recorded"
	jobSkipped      happening = "skipped"
	jobRescued      happening = "rescued"
	jobAcknowledged happening = "acknowledged unrun"
	// A removal's instant is when the operator began it.
	jobDeleted   happening = "deleted"
	jobCancelled happening = "cancelled"
	// jobCrashed says that the job ended as a killed worker's. It has no instant.
	jobCrashed happening = "ended by a kill"
)

// orderEvent is an entry in the history. Those that concern no job have no key.
type orderEvent struct {
	What happening
	At   instant
	Key  string `json:",omitempty"`
	// ID is the job system's, and comes with enqueueReturned.
	ID string `json:",omitempty"`
	// Lock comes with jobRescued, in place of a key.
	Lock string `json:",omitempty"`
}

// life is all that is known of one job.
type life struct {
	orderedJob
	id     string
	events []orderEvent
}

// when returns the first and the last instant of some kinds of event, or zeros.
func (l life) when(kinds ...happening) (first, last instant) {
	for _, e := range l.events {
		if slices.Contains(kinds, e.What) {
			if last = max(last, e.At); first == 0 || e.At < first {
				first = e.At
			}
		}
	}
	return first, last
}

func (l life) has(kinds ...happening) bool {
	return slices.ContainsFunc(l.events, func(e orderEvent) bool { return slices.Contains(kinds, e.What) })
}

func (l life) String() string {
	text := fmt.Sprintf("\n  %+v, id %s", l.orderedJob, l.id)
	for _, e := range l.events {
		text += fmt.Sprintf("\n    %v %s", e.At, e.What)
	}
	return text
}

// orderHistory gathers the events of one run.
type orderHistory struct {
	mu     sync.Mutex
	jobs   []life
	byKey  map[string]int // indexes into jobs
	events []orderEvent
	tally  map[happening]int
	// rescues has the instants of those, by lock name.
	rescues map[string][]instant
	// unserved has the times with no worker, but for one that began at lastEnd.
	unserved []span
	workers  int
	lastEnd  instant
}

func newOrderHistory() *orderHistory {
	return &orderHistory{byKey: map[string]int{}, tally: map[happening]int{}, rescues: map[string][]instant{}}
}

// add gives a new job its key.
func (h *orderHistory) add(j orderedJob) orderedJob {
	h.mu.Lock()
	defer h.mu.Unlock()
	j.Key = fmt.Sprint("job-", len(h.jobs))
	h.byKey[j.Key] = len(h.jobs)
	h.jobs = append(h.jobs, life{orderedJob: j})
	return j
}

func (h *orderHistory) record(e orderEvent) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tally[e.What]++
	h.events = append(h.events, e)
	if e.What == jobRescued {
		h.rescues[e.Lock] = append(h.rescues[e.Lock], e.At)
	}
	if i, known := h.byKey[e.Key]; known {
		l := &h.jobs[i]
		if l.events = append(l.events, e); e.ID != "" {
			l.id = e.ID
		}
	}
}

// workerBegan counts a worker as being at work until ended is called.
func (h *orderHistory) workerBegan() (ended func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.workers++; h.workers == 1 {
		h.unserved = append(h.unserved, span{h.lastEnd, now()})
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.workers, h.lastEnd = h.workers-1, now()
	}
}

// during lists the faults and one name's events around a span of time.
func (h *orderHistory) during(name string, s span) (text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.events {
		i, ofJob := h.byKey[e.Key]
		concerns := ofJob && h.jobs[i].Lock == name || e.Lock == name || slices.Contains(orderFaults, e.What)
		if concerns && e.At > s.from.add(-liveness) && e.At <= s.to {
			text += fmt.Sprintf("\n    %v %s %s", e.At, e.Key, e.What)
		}
	}
	return text
}

func (h *orderHistory) lives() []life {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.jobs)
}

func (h *orderHistory) counts() map[happening]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.tally)
}
