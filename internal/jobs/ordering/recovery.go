package ordering

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/store"
)

// A process can die between the end of one job and the wake of the next. A walk over all names
// would take minutes to find that. So a name is put into an index in the locks' store when one of
// its jobs starts, and is checked until it has no running job.
//
// The store hands each due entry to one process. One more entry so has the processes take
// turns to look for dead workers' jobs (rescue.go).

const (
	// indexKeep is how long the index outlasts its last change, as while all workers are down.
	indexKeep = time.Hour
	// searchEntry is the turn to look for dead workers' jobs.
	searchEntry = "\x00search"
)

// checkEvery is how often an entry is due. It is a second, or less where a short liveness timeout
// says that crashes are to heal quickly.
func (o *Orderer) checkEvery() time.Duration { return min(o.session.Liveness()/4, time.Second) }

// index returns the index's name. Parking has one under the namespace itself.
func (o *Orderer) index() string { return o.namespace() + "#ordered" }

// checkSoon has some process advance a sequence, even if this one dies.
func (o *Orderer) checkSoon(name string) { o.enlist(name, o.checkEvery()) }

func (o *Orderer) enlist(entry string, within time.Duration) {
	o.session.Send(store.Enlist{Namespace: o.index(), Lock: entry, Every: max(within, time.Millisecond), Keep: indexKeep, Standing: entry == searchEntry})
}

// recoverCrashes runs until the parker is closed.
func (o *Orderer) recoverCrashes() {
	r := rescuer{orderer: o}
	every := o.checkEvery()
	o.enlist(searchEntry, 0) // a process often starts because another has died
	enlisted := time.Now()
	// The pause varies, or one process could take every turn.
	for background.Sleep(o.life(), every/4+rand.N(every/2)) {
		if time.Since(enlisted) > 2*every { // the store may have lost it
			enlisted = time.Now()
			o.enlist(searchEntry, every)
		}
		for more := true; more; {
			more = r.takeDue()
		}
	}
}

// takeDue sees to a batch of the entries that are due, and reports whether more may be.
func (r *rescuer) takeDue() (more bool) {
	o := r.orderer
	result, err := o.call(o.life(), store.TakeDue{Namespace: o.index(), Every: o.checkEvery()})
	r.noteStore(result, err)
	var names, suspects []string
	for _, entry := range result.Due {
		switch {
		case entry == searchEntry:
			_ = o.step(o.life(), r.findSuspects)
		case strings.HasPrefix(entry, suspectPrefix):
			suspects = append(suspects, entry)
		default:
			names = append(names, entry)
		}
	}
	apply := func(handle func(context.Context, []string) (cleared []string, _ error), entries []string) error {
		return o.step(o.life(), func(ctx context.Context) error {
			if len(entries) == 0 {
				return nil
			}
			cleared, err := handle(ctx, entries)
			for _, entry := range cleared {
				o.session.Send(store.Delist{Namespace: o.index(), Lock: entry, Due: result.Now.Add(o.checkEvery())})
			}
			return err
		})
	}
	return errors.Join(apply(r.judge, suspects), apply(o.check, names)) == nil && len(result.Due) == store.Batch
}

// check advances those of the names that have stalled, and returns those that need no more checks.
func (o *Orderer) check(ctx context.Context, names []string) (cleared []string, _ error) {
	heads, err := o.sequencer.Heads(ctx, names)
	if err != nil {
		return nil, err
	}
	var stalled []string
	busy := map[string]bool{}
	for _, head := range heads {
		first := head.First
		if hasStalled(first) {
			stalled = append(stalled, first.Lock)
		}
		busy[first.Lock] = hasStalled(first) || first.State == jobdriver.Running
	}
	return slices.DeleteFunc(names, func(name string) bool { return busy[name] }), o.advanceEach(ctx, stalled)
}

// call applies an operation to the locks' store, for a bounded time.
func (o *Orderer) call(ctx context.Context, op store.Op) (store.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return o.session.Call(ctx, op)
}
