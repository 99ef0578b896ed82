package postgres

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These methods implement sqlstore.Versioned.

// nearPages is how many pages are searched from the one on which a row was last seen. The row of a busy
// lock fills a page with about 30 versions, and mostly goes on to the next.
const nearPages = 8

// lateExpiry is for how much longer than needed the row of a free lock may stay.
const lateExpiry = 10 * time.Minute

// newest selects columns of the row that has a value in the last column of a primary key. It goes backwards
// through that index, where versions are in the order of their addresses. The order also keeps the planner
// off any other index; with an equality, it would drop the order.
func newest(columns, from, column, value string) string {
	return "(SELECT " + columns + " FROM " + from + " " + column + " BETWEEN " + value + " AND " + value + " ORDER BY " + column + " DESC LIMIT 1)"
}

// SelectLocks looks near the given pages first. After a vacuum, new versions go to lower addresses, and the
// index leads to all the older ones first. Before version 14, a range of addresses would take a scan of the table.
func (d dialect) SelectLocks(names, pages []string) string {
	table, wanted := d.Table("qlock_locks"), make([]string, len(names))
	for i, name := range names {
		var from, to int
		if page, err := strconv.Atoi(pages[i]); err == nil {
			from, to = page, page+nearPages
		}
		wanted[i] = fmt.Sprintf("(%s::bytea, '(%d,0)'::tid, '(%d,0)'::tid)", name, from, to)
	}
	found := newest("data, ctid", table+" WHERE", "name", "wanted")
	if slices.Max(pages) != "" {
		found = "((SELECT data, ctid FROM " + table + " WHERE ctid > low AND ctid < high AND name IS NOT DISTINCT FROM wanted " +
			"AND current_setting('server_version_num')::int >= 140000) UNION ALL " + found + " LIMIT 1)"
	}
	return "SELECT encode(wanted, 'hex'), encode(data, 'hex'), found.ctid::text FROM (VALUES " + strings.Join(wanted, ", ") +
		") AS v(wanted, low, high), LATERAL " + found + " AS found"
}

// WithKeys holds for the same addresses in other partitions too.
func (d dialect) WithKeys(table, first, second string, keys []string) string {
	return "ctid = ANY (ARRAY(SELECT " + newest("ctid", d.Table(table)+" WHERE "+first+" = a::bytea AND", second, "b::bytea") +
		" FROM (VALUES " + strings.Join(keys, ", ") + ") AS v(a, b)))"
}

// UpdateLocks compares the name too, in a way that cannot use its index, since an address is unique only
// within a partition. If a statement of the application has moved a row meanwhile, a division by zero
// fails the transaction before the COMMIT that is sent with it.
//
// A lock's row expires sooner while it is free than while it is held. Any change of that column adds to the
// indexes, which an open snapshot makes ever slower. So a row may keep a time that is a little late.
func (d dialect) UpdateLocks(rows []string) string {
	expires := fmt.Sprintf("CASE WHEN stored.expires - v.expires BETWEEN 0 AND %d THEN stored.expires ELSE v.expires END", lateExpiry.Microseconds())
	return "WITH updated AS (UPDATE " + d.Table("qlock_locks") + " AS stored SET expires = " + expires + ", records = v.records, data = v.data::bytea " +
		"FROM (VALUES " + strings.Join(rows, ", ") + ") AS v(address, name, expires, records, data) " +
		"WHERE stored.ctid = v.address::tid AND stored.name IS NOT DISTINCT FROM v.name::bytea RETURNING 1) " +
		"SELECT 1 / (count(*) = " + strconv.Itoa(len(rows)) + ")::int FROM updated"
}
