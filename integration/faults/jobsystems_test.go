package faults

import (
	"context"
	"encoding/json"
	"slices"
	"testing"

	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// Workers of the last release share these formats, which so must not change.
var (
	taskFormat = fleet.Format{
		Kind: "a", OtherKind: "b",
		Encode: func(j fleet.Job) []byte { return []byte(j.Key) },
		Decode: func(payload []byte) fleet.Job { return fleet.Job{Key: string(payload)} },
	}
	rowFormat = fleet.Format{
		Kind: "kind_a", OtherKind: "kind_b",
		Encode: func(j fleet.Job) []byte {
			payload, _ := json.Marshal(map[string]string{"lock": j.Key}) // strings cannot fail
			return payload
		},
		Decode: func(payload []byte) fleet.Job {
			var args struct{ Lock string }
			_ = json.Unmarshal(payload, &args) // Encode wrote it
			return fleet.Job{Key: args.Lock}
		},
	}
)

// manyRetries is about both systems' default, which kills do not use up.
const manyRetries = 24

// jobSystem is asynq or River.
type jobSystem struct {
	fleet.Exposed

	prefix string // of its jobs' keys
}

func asynqSystem(system fleet.Exposed) jobSystem { return jobSystem{system, ""} }
func riverSystem(system fleet.Exposed) jobSystem { return jobSystem{system, "river:"} }

func startRiver(t *testing.T, format fleet.Format) (_ fleet.Exposed, url string) {
	_, url = fleet.River.Start(t)
	system, err := fleet.OnPostgres(t.Context(), url, format, nil)
	must(t, err)
	t.Cleanup(system.Close)
	return system, url
}

// key is unique across the job systems.
func (s jobSystem) key(id string) string { return s.prefix + id }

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
	runs, err := r.river.Running(r.t.Context())
	r.ledger.update(func() {
		lives := func(run fleet.Run) bool { return !slices.Contains(r.ledger.killed, run.Server) }
		runs = slices.DeleteFunc(runs, lives)
	})
	if len(runs) > 0 {
		var n int
		n, err = r.river.Rescue(r.t.Context(), runs)
		r.ledger.update(func() { r.ledger.rescued += n })
	}
	if err != nil {
		r.t.Error(err)
	}
}

// rescueTasks frees the asynq tasks of killed workers. So that no live worker's task is hit, it
// acts only if all the jobs that are left are running tasks.
func (r *run) rescueTasks(left int) {
	runs, err := r.asynq.Running(r.t.Context())
	must(r.t, err)
	if len(runs) >= left {
		_, err = r.asynq.Rescue(r.t.Context(), runs)
		must(r.t, err)
		r.restart(r.workers[len(r.workers)-1])
	}
}
