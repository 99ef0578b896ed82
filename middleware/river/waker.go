package riverlock

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// River has no call that runs a job only if it is still parked, so this file
// writes to its table. Nothing else in the package knows the table.

const (
	// markKey is the metadata field that says which park snoozed a job.
	markKey = "qlock_park"

	// headStart backdates a woken job. River fetches by scheduled_at, so it
	// passes any backlog and stays behind the jobs that were woken before it.
	headStart = 365 * 24 * time.Hour

	insertTopic = "river_insert"
)

// mark includes the attempt, so that it stops matching after a failure that the
// middleware never saw, such as a crash.
func mark(marker string, attempt int) string { return marker + "@" + strconv.Itoa(attempt) }

func markOf(job *rivertype.JobRow) string {
	var metadata struct {
		Mark string `json:"qlock_park"`
	}
	_ = json.Unmarshal(job.Metadata, &metadata) // unreadable metadata holds no mark
	return metadata.Mark
}

// dialect is what differs between databases.
type dialect struct {
	wake       string // takes a JSON array of wakeRow; %s is the table
	identify   string // takes the schema or ""; gives the database and schema
	timeLayout string
}

var dialects = map[string]dialect{
	riverdriver.DatabaseNamePostgres: {
		// The ANY keeps the planner, which cannot count the rows, on the index.
		wake: `
			WITH wake AS (
				SELECT * FROM jsonb_to_recordset($1::text::jsonb) AS w(id bigint, marker text, at timestamptz)
			)
			UPDATE %s AS job
			SET state = 'available', scheduled_at = wake.at, metadata = job.metadata - '` + markKey + `'
			FROM wake
			WHERE job.id = ANY (ARRAY(SELECT id FROM wake)) AND job.id = wake.id
				AND job.state IN ('scheduled', 'available')
				AND job.metadata ->> '` + markKey + `' = wake.marker || '@' || job.attempt`,
		identify:   `SELECT current_database()::text, coalesce(nullif($1::text, ''), current_schema()::text, '')`,
		timeLayout: time.RFC3339Nano,
	},
	riverdriver.DatabaseNameSQLite: {
		wake: `
			UPDATE %s AS job
			SET state = 'available', scheduled_at = wake.value ->> 'at', metadata = jsonb_remove(job.metadata, '$.` + markKey + `')
			FROM json_each(?) AS wake
			WHERE job.id = wake.value ->> 'id'
				AND job.state IN ('scheduled', 'available')
				AND job.metadata ->> '` + markKey + `' = (wake.value ->> 'marker') || '@' || job.attempt`,
		identify:   `SELECT file, name FROM pragma_database_list WHERE name = coalesce(nullif(?, ''), 'main') COLLATE NOCASE`,
		timeLayout: "2006-01-02 15:04:05.000", // SQLite compares times as text
	},
}

type wakeRow struct {
	ID     int64  `json:"id"`
	Marker string `json:"marker"`
	At     string `json:"at"`
}

// schemaName is what River accepts. It also makes a name safe to put in SQL.
var schemaName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

type waker struct {
	exec    riverdriver.Executor
	dialect dialect
	schema  string
	tick    time.Duration // the least difference between two times in the database

	mu     sync.Mutex
	lastAt time.Time
}

func newWaker[TTx any](driver riverdriver.Driver[TTx], schema string) (*waker, error) {
	if joblock.IsNil(driver) || !driver.PoolIsSet() {
		return nil, joblock.Invalid("the River driver or its database pool is nil")
	}
	d, ok := dialects[driver.DatabaseName()]
	if !ok {
		return nil, joblock.Invalid("unsupported database %q", driver.DatabaseName())
	}
	table := "river_job"
	if schema != "" {
		if !schemaName.MatchString(schema) {
			return nil, joblock.Invalid("schema %q is not a plain identifier", schema)
		}
		table = `"` + schema + `".` + table
	}
	d.wake = fmt.Sprintf(d.wake, table)
	return &waker{exec: driver.GetExecutor(), dialect: d, schema: schema, tick: driver.TimePrecision()}, nil
}

// Wake implements [core.Waker]. It reads before it writes because the driver
// reports no row counts. The write checks each job again.
func (w *waker) Wake(ctx context.Context, jobs []core.ParkedJob) ([]core.WakeResult, error) {
	rows, err := w.read(ctx, jobs)
	if err != nil {
		return nil, fmt.Errorf("riverlock: read parked jobs: %w", err)
	}
	results := make([]core.WakeResult, len(jobs))
	var batch []wakeRow
	var queues []string
	for i, job := range jobs {
		row := rows[job.ID]
		results[i] = verdict(row)
		if results[i] == core.WakeDone && markOf(row) == mark(job.Marker, row.Attempt) {
			batch = append(batch, wakeRow{ID: row.ID, Marker: job.Marker, At: w.nextAt()})
			queues = append(queues, row.Queue)
		}
	}
	if len(batch) == 0 {
		return results, nil
	}
	if err := w.write(ctx, batch, queues); err != nil {
		return nil, fmt.Errorf("riverlock: wake jobs: %w", err)
	}
	return results, nil
}

// read returns the jobs that still exist, by id.
func (w *waker) read(ctx context.Context, jobs []core.ParkedJob) (map[string]*rivertype.JobRow, error) {
	params := &riverdriver.JobGetByIDManyParams{Schema: w.schema}
	for _, job := range jobs {
		if id, err := strconv.ParseInt(job.ID, 10, 64); err == nil {
			params.ID = append(params.ID, id)
		}
	}
	rows, err := w.exec.JobGetByIDMany(ctx, params)
	byID := make(map[string]*rivertype.JobRow, len(rows))
	for _, row := range rows {
		byID[strconv.FormatInt(row.ID, 10)] = row
	}
	return byID, err
}

func verdict(row *rivertype.JobRow) core.WakeResult {
	if row == nil {
		return core.WakeGone
	}
	switch row.State {
	case rivertype.JobStateRunning:
		return core.WakeLater // River writes a snooze some time after the worker returns
	case rivertype.JobStateScheduled, rivertype.JobStateAvailable:
		parked := strings.HasSuffix(markOf(row), mark("", row.Attempt))
		if parked || !row.ScheduledAt.After(time.Now()) {
			return core.WakeDone
		}
		return core.WakeGone // its own snooze, or a short retry delay
	case rivertype.JobStateCancelled, rivertype.JobStateCompleted, rivertype.JobStateDiscarded,
		rivertype.JobStateRetryable, rivertype.JobStatePending:
		return core.WakeGone
	default:
		return core.WakeDone
	}
}

// nextAt returns a scheduled_at that sorts after all those it gave before.
func (w *waker) nextAt() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastAt = w.lastAt.Add(w.tick)
	if at := time.Now().Add(-headStart).UTC().Truncate(w.tick); at.After(w.lastAt) {
		w.lastAt = at
	}
	return w.lastAt.Format(w.dialect.timeLayout)
}

// write makes the jobs available, and tells their queues' producers to fetch.
func (w *waker) write(ctx context.Context, batch []wakeRow, queues []string) error {
	rows, err := json.Marshal(batch)
	if err != nil {
		return err
	}
	if err := w.exec.Exec(ctx, w.dialect.wake, string(rows)); err != nil {
		return err
	}
	notice := &riverdriver.NotifyManyParams{Topic: insertTopic, Schema: w.schema}
	slices.Sort(queues)
	for _, queue := range slices.Compact(queues) {
		payload, err := json.Marshal(map[string]string{"queue": queue})
		if err != nil {
			return err
		}
		notice.Payload = append(notice.Payload, string(payload))
	}
	return w.exec.NotifyMany(ctx, notice)
}
