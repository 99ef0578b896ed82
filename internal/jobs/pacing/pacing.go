// Package pacing decides when a job may wait for its turn in its worker, and how many jobs are woken
// ahead of their turns. It does no I/O. Parked jobs and ordered ones follow the same rules.
//
// A lock idles if its next job is not in a worker when its turn comes, and a worker idles if it waits
// for a turn that is far off. So the jobs whose turns come within one lead are awake, where the lead is
// a little more than the job system needs to deliver a job. The others sleep in the job system.
package pacing

import (
	"cmp"
	"context"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/memo"
	"github.com/queuedlock/qlock/internal/store"
)

// longestStay is how long a job whose turn looked near waits before it gives its worker back after
// all. It is many times the usual lead, since a hold can run late and a further delivery is costly.
const longestStay = time.Second

// Pacer applies the rules to the jobs of some workers.
type Pacer struct {
	*Workers
	// Server has the job system's count of the busy ones. It is nil if they are not known.
	Server *jobdriver.Workers
	Lead   time.Duration
}

// IsNear reports whether a job should wait in its worker for a turn that is expected after wait.
func (p Pacer) IsNear(wait time.Duration) bool { return wait <= p.Lead }

// IsFar reports whether even a job that was woken ahead should not wait so long. It allows twice the
// lead, since a delivery may have taken no time.
func (p Pacer) IsFar(wait time.Duration) bool { return wait > 2*p.Lead }

// Stay returns how long a job with the context ctx may wait in its worker. Most of its time is left
// for its work.
func (p Pacer) Stay(ctx context.Context) time.Duration {
	stay := max(longestStay, 2*p.Lead)
	if deadline, ok := ctx.Deadline(); ok {
		stay = min(stay, time.Until(deadline)/4)
	}
	return stay
}

// Patience returns how much of its stay a job waits before its turn is overdue. It then stays on only
// while a worker is free, since other jobs, or the head of its own line, may need one.
func (p Pacer) Patience() time.Duration { return max(2*p.Lead, longestStay/10) }

// HasFreeWorker is false if the busy workers are not counted, since the caller's own would be one.
func (p Pacer) HasFreeWorker() bool {
	if p.Server == nil {
		return false
	}
	busy := p.Server.Busy.Load()
	return 0 < busy && busy < int64(p.Server.Count)
}

// WakeAhead returns how many jobs should be awake behind a lock whose turns come every pace: enough
// to cover the lead, within the share of the workers that each of its holders has.
func (p Pacer) WakeAhead(pace time.Duration, holders int) int {
	return int(min(p.Lead/max(pace, time.Microsecond), time.Duration(p.share(min(holders, store.Batch))), store.Batch))
}

// EarlyWake returns when, during a hold of the usual length, to wake the next job. It reports false
// if the hold is so short that the wake at the previous release has done that.
func (p Pacer) EarlyWake(usual time.Duration) (after time.Duration, ok bool) {
	return usual - p.Lead, usual > p.Lead && p.Lead > 0
}

// Paces has, for names with jobs waiting, how long their recent jobs in this process
// ran. A lock keeps that itself, but an ordered name's lock is forgotten between its jobs.
// It only guides how many jobs are woken ahead, and so may forget.
type Paces struct {
	byName memo.Map[string, time.Duration]
}

// Get returns zero for a pace that is not known.
func (p *Paces) Get(name string) time.Duration {
	pace, _ := p.byName.Get(name)
	return pace
}

// Note takes the time of one job. It counts for a quarter, as it does in a lock.
func (p *Paces) Note(name string, took time.Duration) {
	p.byName.Update(name, func(pace time.Duration, _ bool) time.Duration { return (3*cmp.Or(pace, took) + took) / 4 })
}
