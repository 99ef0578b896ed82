package queue

import (
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// standBy keeps a job's rank in a lock that it gives up unused, or has yet to ask for.
func (t *txn) standBy(op store.StandBy) {
	t.result.State = store.Parked
	if place, ok := t.rankFor(op); ok {
		place.Liveness, place.TTL, place.Parking = op.Keep, 0, store.Parking{Marker: op.Marker, Grace: op.Grace}
		place.State, place.Missed = store.Parked, op.Elsewhere && (place.Missed || op.Missed)
		place.AtTurn = place.AtTurn && op.Elsewhere && !place.Missed
		if op.Elsewhere {
			place.State = store.Elsewhere
		} else if op.Claim != 0 {
			place.Parking.ClaimEnd = t.Now.Add(op.Claim)
		}
		t.enter(place)
	}
	t.settle(0)
}

// rankFor returns a record with the rank that op gives its job, and removes the job's
// old place. It reports false if the job is to get no new one.
func (t *txn) rankFor(op store.StandBy) (Record, bool) {
	place := t.newRequest(PlaceID(op.Job), op.Terms)
	old, parked := t.find(place.ID)
	wasWoken := old.wasWoken()
	if wasWoken && old.Parking.Marker == op.Marker {
		return place, false // a replay, which must not undo the wake
	}
	if parked {
		t.vacate(old)
		place.Place, place.Since, place.Missed = old.Place, old.Since, wasWoken || old.hasMissed()
		place.AtTurn = old.isWaitingHere()
	}
	if holder, _ := t.find(op.ID); holder.State == store.Held {
		place.Since = holder.Since
		if op.Place != "" && t.isFree(op.Place) {
			place.Place = op.Place
		}
	}
	if place.Place == "" {
		if op.Elsewhere && t.isFull(op.Room) {
			return place, false
		}
		place.Place = t.newPlace(op.Terms)
	}
	return place, true
}

// vacate removes a job's place, which another is about to take.
func (t *txn) vacate(old Record) {
	if old.wasWoken() && t.ahead(old) == 0 {
		t.Reserved = 0 // the next job gets a grace of its own
	}
	t.leave(old)
}

// isFull reports whether one more in line would be too many for a [store.Terms.Room].
func (t *txn) isFull(room int) bool { return room != 0 && t.Waiting+t.jobs()+1 >= room }

func (t *txn) enroll(op store.Enroll) {
	for _, job := range op.Jobs {
		t.result.Enrolled = append(t.result.Enrolled, t.enrollOne(job, op.Grace))
	}
	if slices.Contains(t.result.Enrolled, store.Placed) {
		t.watchIdleTime()
	}
	t.settle(0)
}

func (t *txn) enrollOne(job store.Enrollment, grace time.Duration) store.Enrolled {
	place := t.newRequest(PlaceID(job.Job), job.Terms)
	old, found := t.find(place.ID)
	switch {
	case found && old.Parking.Marker != job.Replaces && old.Renewed >= job.ReplacesBefore:
		if old.Parking.Marker == job.Marker { // as after a replay
			return store.Placed
		}
		return store.PlacedBefore
	case found:
		t.vacate(old)
		place.Place, place.Since = old.Place, old.Since
	case t.isFull(job.Room):
		return store.NoRoom
	default:
		place.Place = t.newPlace(job.Terms)
	}
	place.State, place.AtTurn = store.Parked, job.AtTurn
	if job.Elsewhere {
		place.State, place.AtTurn = store.Elsewhere, found && old.isWaitingHere()
	}
	place.Liveness, place.TTL, place.Parking = job.Keep, 0, store.Parking{Marker: job.Marker, Grace: grace}
	t.enter(place)
	return store.Placed
}
