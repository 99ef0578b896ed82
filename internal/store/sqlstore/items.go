package sqlstore

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// The items table has what is not a lock: the indexes of parked jobs, the summaries, the
// listeners and the mailboxes. Each is a list of items, which have a time, a text, and
// an expiry after which any client cleans them up.

// maxItem fits a lock's name, and the start of a namespace.
const maxItem = 1200

type item struct {
	key         string
	at, expires store.Time
	data        string
}

// items returns those that meet a condition, which may go on with an order and a limit.
func (t *txn) items(condition string) (items []item) {
	t.run(t.sql.selectItems(condition, &items))
	return items
}

func (b builder) inList(list string) string { return "list = " + b.text(list) }

func (b builder) isItem(list string, keys ...string) string {
	return b.hasKey(itemKey, map[string][]string{list: keys})
}

func (b builder) selectItems(condition string, items *[]item) Statement {
	return Statement{
		SQL:  "SELECT " + b.Hex("item") + ", due, expires, " + b.Hex("data") + " FROM " + b.Table(itemsTable) + " WHERE " + condition,
		Scan: func(row Row) { *items = append(*items, item{row.text(0), row.time(1), row.time(2), row.text(3)}) },
	}
}

func (b builder) putItems(list string, items ...item) Statement {
	rows := slicex.Map(items, func(it item) string {
		return tuple(b.text(list), b.text(it.key), number(it.at), number(it.expires), b.text(it.data))
	})
	return b.upsert(itemsTable, "list, item", []string{"due", "expires", "data"}, rows)
}

func (b builder) deleteItems(list string, keys ...string) Statement {
	return b.delete(itemsTable, b.isItem(list, keys...))
}

func (t *txn) enlist(list string, op store.Enlist) {
	entry := item{key: op.Lock, at: t.now.Add(op.Every), expires: t.now.Add(op.Keep + store.Linger)}
	// A Delist that is under way names the old time, so moving the entry voids it.
	for _, old := range t.items(t.sql.isItem(list, op.Lock)) {
		if op.Standing && old.at <= entry.at && old.expires > t.now.Add(op.Keep/2) {
			return
		}
		entry.at, entry.expires = min(entry.at, old.at-1), max(entry.expires, old.expires)
	}
	t.pending = append(t.pending, t.sql.putItems(list, entry))
}

func (t *txn) takeDue(list string, op store.TakeDue) (due []string, crowded bool) {
	first := t.items(t.sql.inList(list) + " ORDER BY due, item LIMIT " + number(max(store.Batch, store.IndexCrowd+1)))
	for i := range first {
		if first[i].at <= t.now {
			due, first[i].at = append(due, first[i].key), t.now.Add(op.Every)
		}
	}
	if len(due) > 0 {
		t.pending = append(t.pending, t.sql.putItems(list, first[:len(due)]...))
	}
	return due, len(first) > store.IndexCrowd
}

func (t *txn) delist(list string, op store.Delist) {
	for _, entry := range t.items(t.sql.isItem(list, op.Lock) + " AND due = " + number(op.Due)) {
		if entry.at = op.Until; op.Until == 0 {
			t.pending = append(t.pending, t.sql.deleteItems(list, op.Lock))
		} else {
			t.pending = append(t.pending, t.sql.putItems(list, entry))
		}
	}
}

// summaryKey sorts by lock. Only its end is ever shortened, since a name fits.
func summaryKey(s store.Summary) string { return shorten(s.Lock+"\x00"+s.Namespace, maxItem) }

func (it item) summary() store.Summary {
	lock, rest, _ := strings.Cut(it.data, " ")
	namespace, text, _ := strings.Cut(rest, " ")
	s := store.Summary{Text: text, At: it.at}
	s.Lock, _ = url.QueryUnescape(lock) // a part that cannot be read is empty
	s.Namespace, _ = url.QueryUnescape(namespace)
	return s
}

func (t *txn) putSummaries(list string, op store.PutSummaries) (replaced []store.Summary) {
	if len(op.Summaries) == 0 {
		return nil
	}
	next := map[string]store.Summary{} // an upsert cannot write a row twice
	for _, s := range op.Summaries {
		next[summaryKey(s)] = s
	}
	var gone []string
	for _, it := range t.items(t.sql.isItem(list, slices.Collect(maps.Keys(next))...)) {
		old := it.summary()
		if replaced = append(replaced, old); next[it.key].Text == "" {
			gone = append(gone, it.key)
		} else if old.StandsFor(next[it.key], t.now) {
			delete(next, it.key)
		}
	}
	var rows []item
	for key, s := range next {
		if s.Text != "" {
			rows = append(rows, item{key, t.now, t.now.Add(store.SummaryLife), url.QueryEscape(s.Lock) + " " + url.QueryEscape(s.Namespace) + " " + s.Text})
		}
	}
	if len(gone) > 0 {
		t.pending = append(t.pending, t.sql.deleteItems(list, gone...))
	}
	if len(rows) > 0 {
		t.pending = append(t.pending, t.sql.putItems(list, rows...))
	}
	return replaced
}

func (t *txn) listSummaries(list string, op store.ListSummaries) (page []store.Summary, cursor string) {
	for _, it := range t.items(t.sql.inList(list) + " AND " + t.sql.hasPrefix("item", op.Prefix) + " AND item > " + t.sql.text(op.After) + " ORDER BY item LIMIT " + number(op.Count)) {
		page, cursor = append(page, it.summary()), it.key
	}
	return page, cursor
}
