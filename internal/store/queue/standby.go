package queue

import (
	"cmp"

	"github.com/queuedlock/qlock/internal/store"
)

// standBy keeps a job's rank in a lock that it gives up unused, or has yet to ask for.
func (t *txn) standBy(op store.StandBy) {
	t.result.State = store.Parked
	if place, ok := t.rankFor(op); ok {
		place.Liveness, place.TTL, place.Parking = op.Keep, 0, store.Parking{Marker: op.Marker, Grace: op.Grace}
		place.State, place.Missed = store.Parked, op.Elsewhere && (place.Missed || op.Missed)
		if op.Elsewhere {
			place.State = store.Elsewhere
		} else if op.Claim != 0 {
			place.Parking.ClaimEnd = t.Now.Add(op.Claim)
		}
		t.insert(place)
	}
	t.settle(0)
}

// rankFor returns a record with the rank that op gives its job, and removes the job's
// old place. It reports false if the job is to get no new one.
func (t *txn) rankFor(op store.StandBy) (Record, bool) {
	place := t.newRequest(PlaceID(op.Job), op.Terms)
	old, parked := t.find(place.ID)
	wasWoken := old.State == store.Woken || old.State == store.Passed
	if wasWoken && old.Parking.Marker == op.Marker {
		return place, false // a replay, which must not undo the wake
	}
	if parked {
		if wasWoken && t.ahead(old) == 0 {
			t.Reserved = 0 // the next job gets a grace of its own
		}
		t.leave(old)
		place.Place, place.Since, place.Missed = old.Place, old.Since, wasWoken || old.hasMissed()
	}
	if holder, _ := t.find(op.ID); holder.State == store.Held {
		place.Place, place.Since = cmp.Or(op.Place, place.Place), holder.Since
	}
	if place.Place == "" {
		if op.Elsewhere && op.Room != 0 && t.Waiting+t.jobs()+1 >= op.Room {
			return place, false
		}
		t.Arrivals++
		place.Place = store.PlaceOf(op.Terms, t.Arrivals)
	}
	return place, true
}
