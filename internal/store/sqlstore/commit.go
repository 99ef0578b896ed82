package sqlstore

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// expiryStep rounds up the time at which a lock's row is cleaned up. The column then
// seldom changes, and PostgreSQL can update the row without touching an index.
const expiryStep = 10 * time.Second

// commit writes the locks that have changed, and ends the transaction.
func (t *txn) commit() {
	b := t.sql
	var headers, updates, requests, goneHeaders []string
	goneRequests := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(t.locks)) {
		l, literal := t.locks[name], b.text(name)
		if !l.wrote || l.err != nil {
			continue
		}
		for _, n := range l.notifications {
			t.send(n.Client, l.polls[n.ID], message{id: n.ID, status: n.Status})
		}
		single := l.singleRecord()
		switch unused := l.header.Header == (queue.Header{}); {
		case unused && l.exists:
			goneHeaders = append(goneHeaders, name)
		case unused:
		case l.address != "":
			updates = append(updates, l.row("'"+l.address+"', "+literal, single))
		default:
			headers = append(headers, l.row(literal, single))
		}
		rows, gone := l.changes(literal, single)
		if requests = append(requests, rows...); len(gone) > 0 {
			goneRequests[name] = gone
		}
	}
	var writes []Statement
	if len(headers) > 0 {
		writes = append(writes, b.upsert(locksTable, "name", []string{"expires", "records", "data"}, headers))
	}
	if versioned, _ := b.Database.(Versioned); len(updates) > 0 {
		writes = append(writes, Statement{SQL: versioned.UpdateLocks(updates), Scan: func(Row) {}})
	}
	if len(goneHeaders) > 0 {
		writes = append(writes, b.delete(locksTable, "name IN "+b.in(goneHeaders...)))
	}
	for rows := range slices.Chunk(requests, 256) { // a server limits a statement's size
		writes = append(writes, b.upsert(requestsTable, "name, id", []string{"state", "place", "deadline", "job", "data"}, rows))
	}
	if len(goneRequests) > 0 {
		writes = append(writes, b.delete(requestsTable, b.hasKey(requestKey, goneRequests)))
	}
	// This comes before run looks at the context. So whoever sees that ended, and this not
	// set, knows that nothing will be committed.
	t.committing.Store(t.err == nil)
	t.run(append(writes, b.End("COMMIT")...)...)
}

// discard deletes a lock that cannot be read. The schema's version rules out that a newer
// release wrote it.
func (l *lock) discard() store.Result {
	t := l.txn
	t.run(t.sql.delete(requestsTable, "name = "+t.sql.text(l.name)), t.sql.delete(locksTable, "name = "+t.sql.text(l.name)))
	*l = *t.newLock(l.name)
	return store.Result{Eviction: store.Eviction{Removed: store.Removed{Damaged: true}}}
}

// singleRecord returns the lock's only record, or nil if it may have none or several.
func (l *lock) singleRecord() *queue.Record {
	if all := l.known.Due(math.MaxInt64, 2); l.whole && len(all) == 1 {
		return &all[0]
	}
	return nil
}

func (l *lock) encode(r queue.Record) string {
	return encode(&request{r, l.polls[r.ID]}, requestFields)
}

// row returns the lock's own row, which starts with key.
func (l *lock) row(key string, single *queue.Record) string {
	expires := l.header.lastDeadline.Add(store.Linger + expiryStep)
	expires -= expires % store.Time(expiryStep.Microseconds())
	if l.header.floors = (floors{}); single == nil {
		l.header.floors = l.floors()
	}
	data := encode(&l.header, headerFields)
	if single != nil {
		data += singleSeparator + l.encode(*single)
	}
	return tuple(key, number(expires), number(l.header.Records), l.txn.sql.text(data))
}

// changes returns the records' rows to write, and the keys of those to delete.
func (l *lock) changes(name string, single *queue.Record) (rows, gone []string) {
	b := l.txn.sql
	if single != nil {
		l.changed[single.ID] = true // any row that it has must go
	}
	for _, id := range slices.Sorted(maps.Keys(l.changed)) {
		r, present := l.known.Get(id)
		var job string
		if r.State == store.Held {
			job = shorten(r.Job, maxKey)
		}
		if key := shorten(id, maxKey); present && single == nil {
			rows = append(rows, tuple(name, b.text(key), number(r.State), b.text(r.Place), number(r.Deadline()), b.text(job), b.text(l.encode(r))))
		} else if l.seen[id] {
			gone = append(gone, key)
		}
	}
	return rows, gone
}
