package fleet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"
)

// Job is a job's arguments.
type Job struct {
	Name    string        `json:"name"` // unique within a system
	Key     string        `json:"key"`  // the lock's name
	Work    time.Duration `json:"work"`
	Retries int           `json:"retries"` // attempts allowed after the first
	// Also is for the key of a further lock.
	Also string `json:"also,omitempty"`
	// Queue is empty for [DefaultQueue].
	Queue string `json:"queue,omitempty"`
	// Other gives the job a second type, which has the same handler.
	Other bool `json:"other,omitempty"`
	// Type, if set, is a type of its own, which its server must have in Types.
	Type string `json:"type,omitempty"`
	// Delay is how long after its enqueuing it is due.
	Delay time.Duration `json:"delay,omitempty"`
	// Data is for the test's own use.
	Data string `json:"data,omitempty"`
	// Payload, if set, is stored in place of this struct, and so is all that a worker gets.
	Payload string `json:"-"`
}

// DefaultQueue is the queue of a job or a server that names none.
const DefaultQueue = "default"

const usualKind, otherKind = "job", "other"

// Kind is the job's type in asynq and its kind in River.
func (j Job) Kind() string {
	if j.Other {
		return otherKind
	}
	return cmp.Or(j.Type, usualKind)
}

func (j Job) queue() string { return cmp.Or(j.Queue, DefaultQueue) }

// Series returns n jobs on one key, named key-0, key-1 and so on.
func Series(key string, n int, work time.Duration) []Job {
	jobs := make([]Job, n)
	for i := range jobs {
		jobs[i] = Job{Name: fmt.Sprint(key, "-", i), Key: key, Work: work, Retries: 2}
	}
	return jobs
}

func (j Job) encode() []byte {
	if j.Payload != "" {
		return []byte(j.Payload)
	}
	payload, _ := json.Marshal(j) // it has only plain fields
	return payload
}

func decode(payload []byte) (job Job) {
	if json.Unmarshal(payload, &job) != nil || job.Name == "" {
		return Job{Payload: string(payload)}
	}
	return job
}
