package riverlock

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// River has no call that runs a job only if it is still parked, so this file
// writes to its table. Besides it, only the order_*.go files know the table.

const insertTopic = "river_insert"

// The drivers' names for their databases, for which older Rivers have no constants.
const (
	postgres = "postgres"
	sqlite   = "sqlite"
)

// dialect is what differs between databases. {table} stands for River's table, and {prefix} for
// what comes before a name in its schema.
type dialect struct {
	read       string   // takes a JSON array of ids; gives one of storedRow
	wake       string   // takes a JSON array of wakeRow
	restore    string   // takes a time and a job's id
	refund     string   // takes a job's id and its attempt
	identify   string   // takes the schema or ""; gives the database and schema
	ids        []string // each gives a text that no other job table has; the first that works counts
	createID   string   // comes before those, unless it is empty
	schemas    string   // gives the schemas that have River's table, as one text
	timeLayout string
	order      func(prefix, space string, indexed bool) orderSQL
}

var dialects = map[string]dialect{
	postgres: {
		read: `
			SELECT coalesce(json_agg(json_build_object(` + storedFields + `, 'metadata', metadata,
				'created', (extract(epoch FROM created_at) * 1000000)::bigint,
				'scheduled', (extract(epoch FROM scheduled_at) * 1000000)::bigint)), '[]')::text
			FROM {table} WHERE id = ANY (ARRAY(SELECT jsonb_array_elements_text($1::text::jsonb)::bigint))`,
		// The ANY keeps the planner, which cannot count the rows, on the index.
		wake: `
			WITH wake AS (
				SELECT * FROM jsonb_to_recordset($1::text::jsonb) AS w(id bigint, marker text, at timestamptz, wait jsonb)
			)
			UPDATE {table} AS job
			SET state = 'available', scheduled_at = wake.at,
				metadata = (job.metadata - '` + markKey + `') || jsonb_build_object('` + waitKey + `', wake.wait)
			FROM wake
			WHERE job.id = ANY (ARRAY(SELECT id FROM wake)) AND job.id = wake.id
				AND job.state IN ('scheduled', 'available')
				AND job.metadata ->> '` + markKey + `' = wake.marker || '@' || job.attempt`,
		restore: `
			UPDATE {table} SET scheduled_at = $1::text::timestamptz, metadata = metadata - '` + waitKey + `'
			WHERE id = $2 AND state = 'running'`,
		refund:   `UPDATE {table} SET attempt = attempt - 1 WHERE id = $1 AND attempt = $2 AND state = 'running'`,
		identify: `SELECT current_database()::text, coalesce(nullif($1::text, ''), current_schema()::text, '')`,
		schemas: `
			SELECT coalesce(string_agg(schemaname, ', ' ORDER BY schemaname), '')
			FROM pg_catalog.pg_tables WHERE tablename = 'river_job'`,
		// The time of River's first migration serves as a random number, and needs no table of
		// ours. River's own is missing only where another tool runs the migrations.
		ids: []string{
			`SELECT to_hex((extract(epoch FROM min(created_at)) * 1000000)::bigint) FROM {prefix}river_migration`,
			`SELECT to_hex('{prefix}river_job'::regclass::oid::bigint) || to_hex(system_identifier) FROM pg_control_system()`,
		},
		timeLayout: time.RFC3339Nano,
		order:      postgresOrder,
	},
	// These write JSON as text, which every River reads. Older ones cannot read JSONB.
	sqlite: {
		read: `
			SELECT json_group_array(json_object(` + storedFields + `, 'metadata', json(metadata),
				'created', ` + sqliteMicros("created_at") + `, 'scheduled', ` + sqliteMicros("scheduled_at") + `))
			FROM {table} WHERE id IN (SELECT value FROM json_each(?))`,
		wake: `
			UPDATE {table} AS job
			SET state = 'available', scheduled_at = wake.value ->> 'at',
				metadata = json_set(json_remove(job.metadata, '$.` + markKey + `'), '$.` + waitKey + `', wake.value -> 'wait')
			FROM json_each(?) AS wake
			WHERE job.id = wake.value ->> 'id'
				AND job.state IN ('scheduled', 'available')
				AND job.metadata ->> '` + markKey + `' = (wake.value ->> 'marker') || '@' || job.attempt`,
		restore: `
			UPDATE {table} SET scheduled_at = ?, metadata = json_remove(metadata, '$.` + waitKey + `')
			WHERE id = ? AND state = 'running'`,
		refund:   `UPDATE {table} SET attempt = attempt - 1 WHERE id = ? AND attempt = ? AND state = 'running'`,
		identify: `SELECT file, name FROM pragma_database_list WHERE name = coalesce(nullif(?, ''), 'main') COLLATE NOCASE`,
		schemas:  `SELECT coalesce(group_concat(schema, ', '), '') FROM pragma_table_list WHERE name = 'river_job'`,
		// SQLite has that time only in seconds.
		ids:        []string{`SELECT id FROM {prefix}qlock_installation`},
		createID:   `CREATE TABLE IF NOT EXISTS {prefix}qlock_installation AS SELECT lower(hex(randomblob(6))) AS id`,
		timeLayout: "2006-01-02 15:04:05.000", // SQLite compares times as text
		order:      sqliteOrder,
	},
}

// sqliteTime returns a column's time as SQLite's functions can read it. Older Rivers let the
// driver write some times, which then end in " +0000 UTC", so it cuts at the second space.
func sqliteTime(column string) string {
	return `substr(` + column + `, 1, 10 + instr(substr(` + column + `, 12) || ' ', ' '))`
}

func sqliteMicros(column string) string {
	return `1000 * CAST(round(1000 * unixepoch(` + sqliteTime(column) + `, 'subsec')) AS integer)`
}

// schemaName is what River accepts. It also makes a name safe to put in SQL.
var schemaName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

// table is River's table of jobs.
type table struct {
	exec     riverdriver.Executor
	dialect  dialect
	schema   string
	prefix   string        // for a name in the schema
	tick     time.Duration // the least difference between two times in the database
	notifies func() bool   // the driver learns this when it connects
}

func newTable[TTx any](driver riverdriver.Driver[TTx], schema string) (*table, error) {
	if joblock.IsNil(driver) || !driver.PoolIsSet() {
		return nil, joblock.Invalid("the River driver or its database pool is nil")
	}
	d, ok := dialects[driver.DatabaseName()]
	if !ok {
		return nil, joblock.Invalid("unsupported database %q", driver.DatabaseName())
	}
	prefix := ""
	if schema != "" {
		if !schemaName.MatchString(schema) {
			return nil, joblock.Invalid("schema %q is not a plain identifier", schema)
		}
		prefix = `"` + schema + `".`
	}
	for _, query := range []*string{&d.read, &d.wake, &d.restore, &d.refund} {
		*query = strings.ReplaceAll(*query, "{table}", prefix+"river_job")
	}
	return &table{
		exec: driver.GetExecutor(), dialect: d, schema: schema, prefix: prefix,
		tick: driver.TimePrecision(), notifies: driver.SupportsListenNotify,
	}, nil
}

func (t *table) format(at time.Time) string { return at.UTC().Format(t.dialect.timeLayout) }

// queryJSON decodes the one text that a query gives.
func queryJSON[T any](ctx context.Context, t *table, sql string, args ...any) (result T, _ error) {
	var text string
	if err := t.exec.QueryRow(ctx, sql, args...).Scan(&text); err != nil {
		return result, err
	}
	err := json.Unmarshal([]byte(text), &result)
	return result, err
}

const storedFields = `'id', id, 'queue', queue, 'state', state, 'attempt', attempt`

// storedRow is what this package needs of a job's row.
type storedRow struct {
	ID                 int64
	Queue              string
	State              rivertype.JobState
	Attempt            int
	Metadata           json.RawMessage
	Created, Scheduled int64 // in Unix microseconds
}

// read returns the jobs that still exist, by id, with the fields of a storedRow. The driver's
// own read would not do: the command may have an older River than the one that wrote the
// rows, and that cannot decode them on SQLite.
func (t *table) read(ctx context.Context, ids ...int64) (map[int64]*rivertype.JobRow, error) {
	list, _ := json.Marshal(append([]int64{}, ids...)) // numbers always encode; nil would be null
	rows, err := queryJSON[[]storedRow](ctx, t, t.dialect.read, string(list))
	byID := make(map[int64]*rivertype.JobRow, len(rows))
	for _, row := range rows {
		byID[row.ID] = &rivertype.JobRow{
			ID: row.ID, Queue: row.Queue, State: row.State, Attempt: row.Attempt, Metadata: row.Metadata,
			CreatedAt: time.UnixMicro(row.Created), ScheduledAt: time.UnixMicro(row.Scheduled),
		}
	}
	return byID, err
}

type wakeRow struct {
	ID     int64    `json:"id"`
	Marker string   `json:"marker"`
	At     string   `json:"at"`
	Wait   waitNote `json:"wait"`
}

// wake makes the jobs available in their queues.
func (t *table) wake(ctx context.Context, batch []wakeRow, queues []string) error {
	rows, err := json.Marshal(batch)
	if err != nil {
		return err
	}
	if err := t.exec.Exec(ctx, t.dialect.wake, string(rows)); err != nil {
		return err
	}
	return t.announce(ctx, queues)
}

// announce tells the queues' producers to fetch.
func (t *table) announce(ctx context.Context, queues []string) error {
	if !t.notifies() {
		return nil
	}
	var payloads []string
	slices.Sort(queues)
	for _, queue := range slices.Compact(queues) {
		payload, err := json.Marshal(map[string]string{"queue": queue})
		if err != nil {
			return err
		}
		payloads = append(payloads, string(payload))
	}
	return t.notify(ctx, insertTopic, payloads...)
}

func (t *table) notify(ctx context.Context, topic string, payloads ...string) error {
	return t.exec.NotifyMany(ctx, &riverdriver.NotifyManyParams{Topic: topic, Schema: t.schema, Payload: payloads})
}

// restore writes a running job's ScheduledAt to its row, and removes its waitNote.
func (t *table) restore(ctx context.Context, job *rivertype.JobRow) error {
	return t.exec.Exec(ctx, t.dialect.restore, t.format(job.ScheduledAt), job.ID)
}

// refund takes back the attempt of a running job that is about to be snoozed.
// River does the same with the snooze, but up to 250 ms later, and a job whose
// process died in between would be charged for a run that never started.
//
// The job has to stay running. If it could be fetched before River wrote the
// snooze, that write would snooze its next run.
func (t *table) refund(ctx context.Context, job *rivertype.JobRow) error {
	return t.exec.Exec(ctx, t.dialect.refund, job.ID, job.Attempt)
}

// identify names the database and the schema in which the table is looked for.
func (t *table) identify(ctx context.Context) (database, schema string, err error) {
	err = t.exec.QueryRow(ctx, t.dialect.identify, t.schema).Scan(&database, &schema)
	return database, schema, err
}

// id returns a text that is kept with the jobs, and that no other job table has.
func (t *table) id(ctx context.Context) (id string, err error) {
	expand := strings.NewReplacer("{prefix}", t.prefix).Replace
	if t.dialect.createID != "" {
		if err := t.exec.Exec(ctx, expand(t.dialect.createID)); err != nil {
			return "", err
		}
	}
	for _, query := range t.dialect.ids {
		err = t.exec.QueryRow(ctx, expand(query)).Scan(&id)
		// After any other error this process would take another id than the rest.
		if err == nil || !strings.Contains(err.Error(), undefinedTable) && !strings.Contains(err.Error(), noPrivilege) {
			break
		}
	}
	return id, err
}

// PostgreSQL's error codes, which both drivers put in an error's text.
const undefinedTable, noPrivilege = "42P01", "42501"

// schemas lists the database's schemas that have such a table.
func (t *table) schemas(ctx context.Context) (list string, err error) {
	err = t.exec.QueryRow(ctx, t.dialect.schemas).Scan(&list)
	return list, err
}
