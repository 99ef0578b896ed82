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
// writes to its table. Besides it, only dialect.go and the order_*.go files know the table.

const insertTopic = "river_insert"

// The drivers' names for their databases, for which older Rivers have no constants.
const (
	postgres = "postgres"
	sqlite   = "sqlite"
)

// schemaName is what River accepts. It also makes a name safe to put in SQL.
var schemaName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

// table is River's table of jobs.
type table struct {
	exec     riverdriver.Executor
	database string // postgres or sqlite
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
	for _, query := range []*string{
		&d.read, &d.wake, &d.restore, &d.refund, &d.rename, &d.peek, &d.unplaced, &d.whole, &d.due, &d.snooze, &d.snoozed, &d.next, &d.pass,
	} {
		*query = strings.ReplaceAll(*query, "{table}", prefix+"river_job")
	}
	return &table{
		exec: driver.GetExecutor(), database: driver.DatabaseName(), dialect: d, schema: schema, prefix: prefix,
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

// storedRow is what this package needs of a job's row.
type storedRow struct {
	ID                 int64
	Queue, Kind        string
	State              rivertype.JobState
	Attempt, Priority  int
	Metadata           json.RawMessage
	Created, Scheduled int64 // in Unix microseconds
}

func (r storedRow) row() *rivertype.JobRow {
	return &rivertype.JobRow{
		ID: r.ID, Queue: r.Queue, Kind: r.Kind, State: r.State, Attempt: r.Attempt, Priority: r.Priority, Metadata: r.Metadata,
		CreatedAt: time.UnixMicro(r.Created).UTC(), ScheduledAt: time.UnixMicro(r.Scheduled).UTC(),
	}
}

// read returns the jobs that still exist, by id, with the fields of a storedRow. The driver's
// own read would not do: the command may have an older River than the one that wrote the
// rows, and that cannot decode them on SQLite.
func (t *table) read(ctx context.Context, ids ...int64) (map[int64]*rivertype.JobRow, error) {
	list, _ := json.Marshal(append([]int64{}, ids...)) // numbers always encode; nil would be null
	rows, err := queryJSON[[]storedRow](ctx, t, t.dialect.read, string(list))
	byID := make(map[int64]*rivertype.JobRow, len(rows))
	for _, row := range rows {
		byID[row.ID] = row.row()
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
