package wire

import (
	"fmt"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
)

// DecodeOp undoes [EncodeOp] for the operations on a lock that are [InModule]. It leaves out the lock's
// name, and refuses whatever would not be readable once it is stored.
func DecodeOp(verb, id, params string) (store.LockOp, error) {
	f := fields{rest: params, bad: !isWord(id)}
	op := f.op(verb, id)
	if f.bad || f.rest != "" {
		return nil, fmt.Errorf("malformed operation %.40q", verb)
	}
	return op, nil
}

func (f *fields) op(verb, id string) store.LockOp {
	switch verb {
	case "acquire", "acquire_rated":
		op := store.Acquire{ID: id, Terms: f.termsLine()}
		f.int64() // the life of a key with this holder alone
		op.Priority, op.Try, op.Room, op.Shuffle = f.priority(), f.flag(), f.int(), uint32(f.upTo(1<<32-1))
		if verb == "acquire_rated" {
			op.Rate = f.rate()
		}
		f.bad = f.bad || id == ""
		return op
	case "stand_by":
		op := store.StandBy{Terms: f.termsOfPlace()}
		op.Keep, op.Grace, op.Claim, op.Elsewhere, op.Missed = f.span(), f.span(), f.span(), f.flag(), f.flag()
		op.Marker, op.ID, op.Place = f.word(), f.word(), f.place()
		return op
	case "enroll":
		return f.enroll()
	case "pause":
		return store.Pause{For: f.span(), AtLeast: f.flag()}
	case "renew":
		return store.Renew{ID: id}
	case "renew_waiters":
		var op store.RenewWaiters
		for f.rest != "" && len(op.IDs) < store.MaxRenewals {
			op.IDs = append(op.IDs, f.word())
		}
		return op
	case "release", "withdraw":
		return store.Release{ID: id, WakeAhead: f.int(), MayBeInFlight: verb == "withdraw"}
	case "release_unused":
		return store.Release{ID: id, WakeAhead: f.int(), MayBeInFlight: f.flag(), Unused: true}
	case "amend":
		return store.Amend{ID: id, TTL: f.span(), Reentries: f.int(), Lead: f.flag(), Reschedule: f.flag(), After: f.span(), Client: f.word(), Secret: f.word()}
	case "resume":
		return store.Resume{ID: id, Client: f.word(), Secret: f.word()}
	case "park":
		return store.Park{ID: id, Keep: f.span(), Grace: f.span(), AtTurn: f.flag(), Job: f.word()}
	case "drop":
		return store.Drop{Marker: id, Job: f.word()}
	case "yield":
		return store.Yield{ID: id, To: f.word()}
	case "check":
		return store.Check{WakeAhead: f.int(), Lead: f.span(), WakeCursor: f.word()}
	case "evict":
		return store.Evict{ID: id, FirstToken: f.int64(), LastToken: f.int64(), JoinedBy: f.time(), After: f.word()}
	case "inspect":
		op := store.Inspect{Line: f.flag(), Count: f.int(), After: f.word()}
		if id != "" {
			return store.LookUp{ID: id}
		}
		return op
	default:
		f.bad = true
		return nil
	}
}

// line cuts off the next line.
func (f *fields) line() (line fields) {
	line.rest, f.rest, _ = strings.Cut(f.rest, "\n")
	return line
}

func (f *fields) termsLine() store.Terms {
	line := f.line()
	terms := line.terms()
	f.bad = f.bad || line.bad
	return terms
}

func (f *fields) priority() int { return store.MaxPriority - int(f.upTo(2*store.MaxPriority)) }

// place reads that of a waiter, if there is one.
func (f *fields) place() string {
	place := f.text()
	f.bad = f.bad || place != "" && (len(place) != len(store.PlaceOf(store.Terms{}, 0)) || !isDigits(place))
	return place
}

func (f *fields) termsOfPlace() store.Terms {
	t := f.termsLine()
	t.Priority, t.Room, t.Rate = f.priority(), f.int(), f.rate()
	return t
}

func (f *fields) enroll() store.Enroll {
	first := f.line()
	op := store.Enroll{Grace: first.span()}
	for f.bad = f.bad || first.bad; f.rest != "" && len(op.Jobs) < store.Batch; {
		terms, rest := f.line(), f.line()
		both := fields{rest: terms.rest + "\n" + rest.rest}
		op.Jobs = append(op.Jobs, store.Enrollment{
			Terms: both.termsOfPlace(), Keep: both.span(), AtTurn: both.flag(), Elsewhere: both.flag(),
			ReplacesBefore: both.time(), Marker: both.word(), Replaces: both.word(),
		})
		f.bad = f.bad || both.bad || both.rest != ""
	}
	return op
}
