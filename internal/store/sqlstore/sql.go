package sqlstore

import (
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// The tables, whose definitions are with each [Database].
const (
	schemaTable   = "qlock_schema"
	locksTable    = "qlock_locks"
	requestsTable = "qlock_requests"
	itemsTable    = "qlock_items"
)

// builder writes statements for one database.
type builder struct{ Database }

func (b builder) text(s string) string { return b.Bytes(hex.EncodeToString([]byte(s))) }

// in returns a list of texts in brackets.
func (b builder) in(texts ...string) string { return tuple(slicex.Map(texts, b.text)...) }

// key is a table's primary key, of two columns.
type key struct{ table, first, second string }

var requestKey, itemKey = key{requestsTable, "name", "id"}, key{itemsTable, "list", "item"}

// hasKey returns a condition for the rows with some keys. It has their second parts by their first.
func (b builder) hasKey(k key, wanted map[string][]string) string {
	var conditions, keys []string
	versioned, isVersioned := b.Database.(Versioned)
	for _, first := range slices.Sorted(maps.Keys(wanted)) {
		literal, seconds := b.text(first), slicex.Map(wanted[first], b.text)
		conditions = append(conditions, k.first+" = "+literal+" AND "+k.second+" IN "+tuple(seconds...))
		if isVersioned {
			keys = append(keys, slicex.Map(seconds, func(second string) string { return tuple(literal, second) })...)
		}
	}
	condition := tuple(strings.Join(conditions, " OR "))
	if isVersioned {
		return versioned.WithKeys(k.table, k.first, k.second, keys) + " AND " + condition + " IS TRUE" // which no index serves
	}
	return condition
}

// hasPrefix returns a condition on a binary column that its index can serve.
func (b builder) hasPrefix(column, prefix string) string {
	condition := column + " >= " + b.text(prefix)
	end := []byte(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) == 0 {
		return condition
	}
	end[len(end)-1]++
	return condition + " AND " + column + " < " + b.text(string(end))
}

// upsert writes rows, which start with the columns of key, and go on with the others.
func (b builder) upsert(table, key string, others, rows []string) Statement {
	return Statement{SQL: "INSERT INTO " + b.Table(table) + " (" + key + ", " + strings.Join(others, ", ") + ") VALUES " +
		strings.Join(rows, ", ") + " " + b.Upsert(key, others...)}
}

// delete removes the rows that meet any of the conditions.
func (b builder) delete(table string, conditions ...string) Statement {
	return Statement{SQL: b.Delete(table) + " WHERE " + strings.Join(conditions, " OR ")}
}

func tuple(values ...string) string { return "(" + strings.Join(values, ", ") + ")" }

func number[T ~int | ~int64 | ~byte](n T) string { return strconv.FormatInt(int64(n), 10) }

// The database itself has formed the text that these two read.

func (r Row) text(i int) string {
	raw, _ := hex.DecodeString(r[i])
	return string(raw)
}

func (r Row) time(i int) store.Time {
	n, _ := strconv.ParseInt(r[i], 10, 64)
	return store.Time(n)
}

// OnConflict is [Database.Upsert] in the words of PostgreSQL and SQLite.
func OnConflict(key string, columns []string) string {
	if len(columns) == 0 {
		return "ON CONFLICT (" + key + ") DO NOTHING"
	}
	assignments := slicex.Map(columns, func(column string) string { return column + " = excluded." + column })
	return "ON CONFLICT (" + key + ") DO UPDATE SET " + strings.Join(assignments, ", ")
}
