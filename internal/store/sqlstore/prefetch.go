package sqlstore

import (
	"math"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// frontRows is how many rows from the front of an index most operations need.
const frontRows = 5

// prefetch reads in one round trip what the calls will most likely ask of the locks that are
// too large to read whole. Each of those reads would otherwise take a round trip of its own,
// during which no other client can use the name.
func (t *txn) prefetch(calls []*call) {
	ids := map[*lock][]string{}
	for _, c := range calls {
		if l := t.locks[c.name]; l != nil && !l.whole && l.err == nil {
			ids[l] = append(ids[l], idsOf(c.Op)...)
		}
	}
	var reads []Statement
	for l, wanted := range ids {
		if len(wanted) > 0 {
			if l.header.Flow > 0 {
				wanted = append(wanted, queue.FlowIDs()...)
				ids[l] = wanted
			}
			reads = append(reads, l.readFronts()...)
			reads = append(reads, l.selectIDs(wanted))
		}
	}
	if len(reads) == 0 {
		return
	}
	t.run(reads...)
	for l, wanted := range ids {
		l.markRead(wanted)
	}
}

// idsOf returns the records that op is about, if it is a common one that changes its lock.
func idsOf(op store.Op) []string {
	switch op := op.(type) {
	case store.Acquire:
		if op.Job == "" {
			return []string{op.ID}
		}
		return []string{op.ID, queue.PlaceID(op.Job), store.IdleID}
	case store.Park:
		return []string{op.ID, queue.PlaceID(op.Job)}
	case store.Enroll:
		ids := []string{store.IdleID}
		for _, job := range op.Jobs {
			ids = append(ids, queue.PlaceID(job.Job))
			if last := queue.LastID(job.About, store.PlaceOf(job.Terms, 0)); last != "" {
				ids = append(ids, last)
			}
		}
		return ids
	case store.Release:
		return []string{op.ID}
	case store.Renew:
		return []string{op.ID}
	case store.RenewWaiters:
		return op.IDs
	default:
		return nil
	}
}

// readFronts returns the reads of the first rows by deadline, and by place in each state. They
// must be run before the lock is used, since it counts on them from now.
func (l *lock) readFronts() []Statement {
	// A read that is not full has found everything. A full one is good up to its last row.
	front := func(rest string, last func(queue.Record)) Statement {
		rows := 0
		return l.selectRows(rest+" LIMIT "+number(frontRows), func(r queue.Record) {
			if rows++; rows == frontRows {
				last(r)
			}
		})
	}
	var reads []Statement
	for _, s := range l.header.spans() {
		reads = append(reads, front(within(s), func(r queue.Record) { l.deadlinesTo = min(l.deadlinesTo, r.Deadline()) }))
	}
	l.deadlinesTo = math.MaxInt64
	for state, rows := range l.unknown {
		if rows > 0 {
			reads = append(reads, front(l.pastPlace(state, l.placesTo[state]), func(r queue.Record) { l.placesTo[state] = r.Place }))
		}
		l.placesTo[state] = pastAll
	}
	return reads
}
