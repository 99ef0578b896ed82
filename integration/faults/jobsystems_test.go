package faults

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// manyRetries is about both systems' default, which kills do not use up.
const manyRetries = 24

// jobSystem is asynq or River, with the forms of a job that workers of the last release share.
type jobSystem struct {
	fleet.Exposed

	keyPrefix, kindPrefix string
	payload               string // a format for the lock's name
}

func asynqSystem(s fleet.Exposed) jobSystem { return jobSystem{s, "", "", "%s"} }
func riverSystem(s fleet.Exposed) jobSystem { return jobSystem{s, "river:", "kind_", `{"lock":%q}`} }

func (j job) stored() fleet.Job {
	kind, payload := j.system.kindPrefix+j.kind, fmt.Sprintf(j.system.payload, j.lock)
	return fleet.Job{Name: j.name, Queue: j.queue, Type: kind, Payload: payload, Retries: manyRetries}
}

func lockOf(j fleet.Job) (string, error) {
	args := struct{ Lock string }{j.Payload}
	_ = json.Unmarshal([]byte(j.Payload), &args) // a task's payload is no JSON, but the name itself
	return args.Lock, nil
}

// key is unique across the job systems.
func (s jobSystem) key(id string) string { return s.keyPrefix + id }

// remove deletes a job or, with keepRecord, archives or cancels it. It reports false if that was
// too late or the job is running. But River takes a cancellation of a running job as a request,
// and the job may still run or end unrun.
func remove(ctx context.Context, system fleet.System, name string, keepRecord bool) bool {
	if keepRecord {
		return system.Cancel(ctx, name) == nil
	}
	return system.Delete(ctx, name) == nil
}

// waits reports whether the job is parked, or waits for a worker.
func (j job) waits(ctx context.Context) bool {
	status, err := j.system.Status(ctx, j.name)
	return err == nil && (status.State == fleet.Ready || status.State == fleet.Parked)
}

// rescueRows frees the River jobs of killed workers.
func (r *run) rescueRows() {
	var killed []string
	if r.ledger.update(func() { killed = r.ledger.killed }); len(killed) > 0 {
		n := r.river.Rescue(r.t, fleet.Orphans{Servers: killed})
		r.ledger.update(func() { r.ledger.rescued += n })
	}
}
