package sqlstore

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

const (
	// maxKey bounds an id in an index. A parked job's id can be of any length.
	maxKey = 200
	// pastAll sorts after every place.
	pastAll = "~"
	// Most locks have one record. It is then stored in the lock's own row, behind this, which
	// spares a second row and its three index entries.
	singleSeparator = "\n"
)

// shorten returns text or, if that has more than n bytes, its start and its hash.
func shorten(text string, n int) string {
	if len(text) <= n {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	return text[:n-32] + hex.EncodeToString(sum[:16])
}

// lock implements [queue.Storage] for one transaction. It has in memory the records that
// it has read or written, and reads more only when the rules ask past those. A small lock
// is read whole at the start.
type lock struct {
	txn    *txn
	name   string // as stored
	header header
	exists bool
	// address is that of its row, in a [Versioned] database.
	address string
	err     error // a row could not be decoded, or the rows disagree

	known *queue.Memory
	// seen has the ids whose rows need no reading, and whether each has a row.
	seen           map[string]bool
	changed, polls map[string]bool
	whole          bool
	// The rows that have not been read are counted by state, and in all with the tombstones.
	unknown map[store.State]int
	unread  int
	// All the records are known up to a place in each state, and before a deadline.
	placesTo    map[store.State]string
	deadlinesTo store.Time

	wrote bool
	// notifications wait for the commit, since a later operation may find the lock damaged.
	notifications []queue.Notification
}

func (t *txn) newLock(name string) *lock {
	return &lock{
		txn: t, name: name, known: queue.NewMemory(), whole: true, unknown: map[store.State]int{},
		seen: map[string]bool{}, changed: map[string]bool{}, polls: map[string]bool{}, placesTo: map[store.State]string{},
	}
}

// open takes the lock's own row, which is read before any other.
func (l *lock) open(data string) {
	l.exists = true
	data, single, hasSingle := strings.Cut(data, singleSeparator)
	l.header, l.err = decode(data, headerFields)
	h := &l.header
	if h.Records == 0 && h.lastDeadline.Add(store.Linger) <= l.txn.now {
		*h = header{} // only the clean-up has not got to it
	}
	l.whole, l.unread = hasSingle || h.Records <= l.txn.store.wholeLocks, h.Records
	l.deadlinesTo = h.deadlines[0].from
	for i, state := range states {
		l.unknown[state], l.placesTo[state] = h.Count(state), h.before[i]
	}
	if hasSingle {
		id := l.learn(single).ID
		l.seen[id], l.changed[id] = false, true // it has no row, and needs one if another joins it
	}
}

// learn adds a row's record, unless the transaction knows better, and returns it.
func (l *lock) learn(data string) queue.Record {
	r, err := decode(data, requestFields)
	if _, seen := l.seen[r.ID]; err != nil {
		l.err = err
	} else if !seen {
		l.seen[r.ID], l.polls[r.ID] = true, r.polls
		l.known.Put(r.Record)
		l.unknown[r.State]--
		l.unread--
	}
	return r.Record
}

// verify notes an error if the rows read so far contradict the lock's count of them, as after
// a DELETE by hand. The rules trust the counts, and would wait for ever for a missing holder.
func (l *lock) verify() {
	if allRead := l.whole || l.deadlinesTo == math.MaxInt64; l.unread < 0 || allRead && l.unread > 0 {
		l.err = store.ErrUnreadable
	}
	for state, to := range l.placesTo {
		if to == pastAll && l.unknown[state] > 0 {
			l.err = store.ErrUnreadable
		}
	}
}

// selectRows returns a read of the lock's rows that rest selects. It learns each, and passes it to found.
func (l *lock) selectRows(rest string, found func(queue.Record)) Statement {
	return l.selectWhere("name = "+l.txn.sql.text(l.name)+" AND "+rest, found)
}

func (l *lock) selectWhere(condition string, found func(queue.Record)) Statement {
	b := l.txn.sql
	return Statement{
		SQL:  "SELECT " + b.Hex("data") + " FROM " + b.Table(requestsTable) + " WHERE " + condition,
		Scan: func(row Row) { found(l.learn(row.text(0))) },
	}
}

// pastPlace and within select rows in the order of an index.

func (l *lock) pastPlace(state store.State, place string) string {
	return "state = " + number(state) + " AND place > " + l.txn.sql.text(place) + " ORDER BY place"
}

func within(s span) string { return s.condition() + " ORDER BY deadline, id" }

func (l *lock) read(rest string) (rows []queue.Record) {
	l.txn.run(l.selectRows(rest, func(r queue.Record) { rows = append(rows, r) }))
	return rows
}

func (l *lock) selectIDs(ids []string) Statement {
	keys := slicex.Map(ids, func(id string) string { return shorten(id, maxKey) })
	return l.selectWhere(l.txn.sql.hasKey(requestKey, map[string][]string{l.name: keys}), func(queue.Record) {})
}

// markRead notes that those of the ids which a read did not find have no row.
func (l *lock) markRead(ids []string) {
	for _, id := range ids {
		if _, seen := l.seen[id]; !seen {
			l.seen[id] = false
		}
	}
}

// need reads the record with an id, unless that is done.
func (l *lock) need(id string) {
	if _, seen := l.seen[id]; !seen && !l.whole {
		l.txn.run(l.selectIDs([]string{id}))
	}
	l.markRead([]string{id})
}

// cover reads until the first n records in a state past after are known. It returns the
// place up to which they then are.
func (l *lock) cover(state store.State, after string, n int) string {
	if l.unknown[state] == 0 {
		l.placesTo[state] = pastAll
	}
	from := max(after, l.placesTo[state])
	for !l.whole && from != pastAll && l.known.Rank(state, from+"\x00")-l.known.Rank(state, after+"\x00") < n {
		page := n + 4 // a few for those that the operation goes on to remove
		rows := l.read(l.pastPlace(state, from) + " LIMIT " + number(page))
		next := pastAll
		if len(rows) == page && l.err == nil {
			next = rows[page-1].Place
		}
		if from == l.placesTo[state] {
			l.placesTo[state] = next
		}
		from = next
	}
	if l.whole {
		return pastAll
	}
	return from
}

// coverDeadlines reads until the first n records that are due by a time are known.
func (l *lock) coverDeadlines(by store.Time, n int) {
	// Deadlines can be equal, so each read starts over, and goes further.
	for page := 4; !l.whole && l.deadlinesTo <= by && len(l.known.Due(l.deadlinesTo-1, n)) < n; page = 2*page + n {
		rows := l.read(within(span{l.deadlinesTo, math.MaxInt64}) + " LIMIT " + number(page))
		if l.deadlinesTo = math.MaxInt64; len(rows) == page && l.err == nil {
			l.deadlinesTo = rows[page-1].Deadline()
		}
		if by == math.MaxInt64-1 && len(l.known.Due(l.deadlinesTo, n)) == n {
			return // for the next deadline, ties do not matter
		}
	}
}

func (l *lock) Header() queue.Header { return l.header.Header }

func (l *lock) SetHeader(h queue.Header) {
	if h.Records == 0 {
		l.header.lastDeadline = 0
	}
	l.header.Header, l.header.lastDeadline, l.wrote = h, max(l.header.lastDeadline, l.txn.now), true
}

func (l *lock) Get(id string) (queue.Record, bool) {
	l.need(id)
	return l.known.Get(id)
}

func (l *lock) Put(r queue.Record) {
	l.need(r.ID)
	l.known.Put(r)
	l.changed[r.ID], l.header.lastDeadline = true, max(l.header.lastDeadline, r.Deadline())
	if r.Client == l.txn.store.config.Client {
		l.polls[r.ID] = l.txn.polls
	}
}

func (l *lock) Delete(id string) {
	l.known.Delete(id)
	l.changed[id] = true
}

func (l *lock) List(state store.State, after string, n int) []queue.Record {
	l.cover(state, after, n)
	return l.known.List(state, after, n)
}

// Rank goes by the numbers of arrival once a count would be slow.
func (l *lock) Rank(state store.State, place string) int {
	to := l.placesTo[state]
	if l.whole || place > to {
		to = l.cover(state, "", l.txn.store.exactRanks)
	}
	if place <= to {
		return l.known.Rank(state, place)
	}
	sure := l.known.Rank(state, to+"\x00")
	from, _ := strconv.ParseInt(to, 10, 64)
	until, _ := strconv.ParseInt((place + "000000000000")[:len(to)], 10, 64)
	most := l.unknown[state] + l.known.Rank(state, place)
	return max(sure, int(min(int64(sure)+until-from-1, int64(most))))
}

func (l *lock) LastBefore(state store.State, place string) string {
	// This transaction may have removed the last rows, so it reads on until one still counts.
	for below := place; !l.whole && l.err == nil && below > max(l.placesTo[state], l.known.LastBefore(state, place)); {
		rows := l.read("state = " + number(state) + " AND place < " + l.txn.sql.text(below) +
			" AND place > " + l.txn.sql.text(l.placesTo[state]) + " ORDER BY place DESC LIMIT 1")
		if len(rows) == 0 {
			break
		}
		below = rows[0].Place
	}
	return l.known.LastBefore(state, place)
}

func (l *lock) At(state store.State, rank int) queue.Record {
	if !l.whole && rank > l.txn.store.exactRanks { // the rank is an estimate, so this transaction's writes need not count
		for _, row := range l.read(l.pastPlace(state, l.header.before[slices.Index(states[:], state)]) + " LIMIT 1 OFFSET " + number(rank)) {
			if r, _ := l.known.Get(row.ID); r.State == state {
				return r
			}
		}
		return queue.Record{}
	}
	list := l.List(state, "", rank+1)
	if rank >= len(list) {
		return queue.Record{}
	}
	return list[rank]
}

func (l *lock) Due(by store.Time, n int) []queue.Record {
	l.coverDeadlines(by, n)
	return l.known.Due(by, n)
}

func (l *lock) NextDeadline() store.Time {
	const ever = math.MaxInt64 - 1
	l.coverDeadlines(ever, 1)
	if first := l.known.Due(ever, 1); len(first) > 0 {
		return first[0].Deadline()
	}
	return 0
}

func (l *lock) HeldBy(job string) bool {
	if !l.whole && l.placesTo[store.Held] != pastAll {
		l.read("job = " + l.txn.sql.text(shorten(job, maxKey)) + " AND " + l.pastPlace(store.Held, l.placesTo[store.Held]))
	}
	return l.known.HeldBy(job)
}

func (l *lock) CountIDs(prefix string) int {
	if l.whole {
		return l.known.CountIDs(prefix)
	}
	b, n := l.txn.sql, l.known.CountIDs(prefix)
	count := "SELECT count(*) FROM (SELECT id FROM " + b.Table(requestsTable) + " WHERE name = " + b.text(l.name) +
		" AND " + b.hasPrefix("id", prefix) + " ORDER BY id) AS ids" // the order chooses the index
	l.txn.run(Statement{SQL: count, Scan: func(row Row) { n += int(row.time(0)) }})
	for id, stored := range l.seen {
		if stored && strings.HasPrefix(id, prefix) {
			n-- // counted twice, or deleted
		}
	}
	return n
}
