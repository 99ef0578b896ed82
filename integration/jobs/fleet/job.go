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
}

// DefaultQueue is the queue of a job or a server that names none.
const DefaultQueue = "default"

// Kind lets a test give jobs in the format [JSON] to a River worker of its own.
func (j Job) Kind() string { return JSON.kindOf(j) }

func (j Job) queue() string { return cmp.Or(j.Queue, DefaultQueue) }

// Series returns n jobs on one key, named key-0, key-1 and so on.
func Series(key string, n int, work time.Duration) []Job {
	jobs := make([]Job, n)
	for i := range jobs {
		jobs[i] = Job{Name: fmt.Sprint(key, "-", i), Key: key, Work: work, Retries: 2}
	}
	return jobs
}

// Format is how a system stores its jobs.
type Format struct {
	// Kind and OtherKind are the types of job, as [Job.Other] picks them.
	Kind, OtherKind string
	Encode          func(Job) []byte
	Decode          func(payload []byte) Job
}

// JSON is the usual format, which keeps all of a job.
var JSON = Format{
	Kind: "job", OtherKind: "other",
	Encode: func(job Job) []byte {
		payload, _ := json.Marshal(job) // it has only plain fields
		return payload
	},
	Decode: func(payload []byte) (job Job) {
		if err := json.Unmarshal(payload, &job); err != nil {
			panic(err)
		}
		return job
	},
}

func (f Format) kindOf(job Job) string {
	if job.Other {
		return f.OtherKind
	}
	return cmp.Or(job.Type, f.Kind)
}
