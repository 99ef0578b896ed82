package joblookup

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// Expressions on a row of River's table.
const (
	// RiverIsOwn says that the metadata, which can be copied, was written for this job.
	RiverIsOwn = `coalesce(metadata ->> 'qlock_for', kind) IN (kind, CAST(id AS text))`
	// RiverPostgresPosition and RiverSQLitePosition order a sequence.
	RiverPostgresPosition = `(coalesce((metadata ->> 'qlock_position')::bigint, id))`
	RiverSQLitePosition   = `(coalesce(metadata ->> 'qlock_position', id << 20))`
)

// River finds the jobs in a database, in one schema or else in each that it may read.
type River struct {
	// Schema is a plain identifier, or empty.
	Schema string
	// Query runs a query that gives one text.
	Query  func(ctx context.Context, sql string) (string, error)
	SQLite bool // or else PostgreSQL
}

// QueryOn returns a [River.Query] for the QueryRow of River's own driver.
func QueryOn[Row interface{ Scan(...any) error }](
	queryRow func(context.Context, string, ...any) Row,
) func(context.Context, string) (string, error) {
	return func(ctx context.Context, sql string) (text string, _ error) {
		err := queryRow(ctx, sql).Scan(&text)
		return text, err
	}
}

// riverDialect is what differs between the databases.
type riverDialect struct {
	// tables gives a JSON array of their names, quoted.
	tables, object, position string
}

var (
	riverOnPostgres = riverDialect{
		tables: `
			SELECT coalesce(json_agg(oid::regclass::text), '[]')::text FROM (
				SELECT oid FROM pg_catalog.pg_class WHERE relname = 'river_job' AND relkind IN ('r', 'p')
					AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
				ORDER BY pg_table_is_visible(oid) DESC, oid LIMIT 100) AS tables`,
		object: "json_build_object", position: RiverPostgresPosition,
	}
	riverOnSQLite = riverDialect{
		tables: `SELECT json_group_array(name) FROM sqlite_master WHERE name = 'river_job'`,
		object: "json_object", position: RiverSQLitePosition,
	}
)

// row gives a riverRow, or an empty object. A table without ordered jobs lacks their index, and must
// not be searched for one.
func (d riverDialect) row(table string, id int64) string {
	return `
		SELECT coalesce((
			SELECT CAST(` + d.object + `('queue', queue, 'state', state,
				'order', CASE WHEN ` + RiverIsOwn + ` THEN metadata ->> 'qlock_order' END,
				'first', CASE WHEN metadata ->> 'qlock_order' IS NOT NULL THEN (
					SELECT CAST(id AS text) || '/' || queue FROM ` + table + `
					WHERE metadata ->> 'qlock_order' = job.metadata ->> 'qlock_order' AND ` + RiverIsOwn + `
						AND coalesce(metadata ->> 'qlock_space' = job.metadata ->> 'qlock_space', true)
						AND CAST(state AS text) <> 'completed'
					ORDER BY ` + d.position + ` LIMIT 1) END) AS text)
			FROM ` + table + ` AS job WHERE id = ` + strconv.FormatInt(id, 10) + `), '{}')`
}

type riverRow struct {
	Queue, State string
	Order        string // escaped as in a Go string
	First        string // an id, a slash and a queue
}

// Find implements [jobdriver.Finder].
func (r River) Find(ctx context.Context, text string) (found []jobdriver.StoredJob, _ error) {
	id, err := strconv.ParseInt(text[strings.LastIndex(text, "/")+1:], 10, 64)
	if err != nil {
		return nil, nil //nolint:nilerr // River has no such id
	}
	dialect := riverOnPostgres
	if r.SQLite {
		dialect = riverOnSQLite
	}
	tables := []string{`"` + r.Schema + `".river_job`}
	if r.Schema == "" {
		tables, err = queryJSON[[]string](ctx, r, dialect.tables)
	}
	for _, table := range tables {
		row, err := queryJSON[riverRow](ctx, r, dialect.row(table, id))
		if err != nil {
			return found, err
		}
		job := jobdriver.StoredJob{Queue: row.Queue, ID: strconv.FormatInt(id, 10), State: row.State}
		if job.Sequence, _ = strconv.Unquote(`"` + row.Order + `"`); job.Sequence != "" {
			job.FirstID, job.FirstQueue, _ = strings.Cut(row.First, "/")
		}
		if row.State != "" && slices.Contains(idsIn(job.Queue, text), job.ID) {
			found = append(found, unlessFinished(job))
		}
	}
	return found, err
}

func queryJSON[T any](ctx context.Context, r River, sql string) (result T, _ error) {
	text, err := r.Query(ctx, sql)
	if err == nil {
		err = json.Unmarshal([]byte(text), &result)
	}
	if err != nil {
		return result, fmt.Errorf("look for a job of River: %w", err)
	}
	return result, nil
}
