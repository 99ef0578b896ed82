package riverlock

import "time"

// dialect is what differs between databases. {table} stands for River's table, and {prefix} for
// what comes before a name in its schema.
type dialect struct {
	read       string   // takes a JSON array of ids; gives one of storedRow
	wake       string   // takes a JSON array of wakeRow
	restore    string   // takes a time and a job's id
	refund     string   // takes a job's id and its attempt
	rename     string   // takes a job's id, two fields of its metadata, and the value that the first must have; leaves the second if that is set
	peek       string   // takes a queue and a limit; gives its running and its next jobs, as wholeRows
	unplaced   string   // takes a queue, an id, and whether jobs that are not due count; gives the unplacedRows with lower ids
	whole      string   // takes a job's id; gives its wholeRow, in an array
	due        string   // takes a queue and a limit; gives those of its running and due wholeRows that are in no sequence
	snooze     string   // takes a JSON array of snoozeRow; gives the ids that it changed, in order
	snoozed    string   // gives those in its stead, unless it is empty
	next       string   // takes a queue, a priority, a time and a limit; gives the next storedRows after that time
	pass       string   // takes a JSON array of passRow
	identify   string   // takes the schema or ""; gives the database and schema
	ids        []string // each gives a text that no other job table has; the first that works counts
	createID   string   // comes before those, unless it is empty
	schemas    string   // gives the schemas that have River's table, as one text
	timeLayout string
	order      func(prefix, space string, indexed bool) orderSQL
}

// SQL that both databases read alike.
const (
	storedFields = `'id', id, 'queue', queue, 'kind', kind, 'state', state, 'attempt', attempt, 'priority', priority`
	otherFields  = `'max_attempts', max_attempts`
	isUnrun      = `(CAST(state AS text) IN ('available', 'scheduled') AND attempt = 0)`
	// wasFetched says that a job waits for another attempt, or is snoozed.
	wasFetched = `(CAST(state AS text) IN ('available', 'scheduled', 'retryable') AND attempted_at IS NOT NULL)`
	// isUnplaced says that a job is in no sequence, and has not left one by its success.
	isUnplaced = nameOf + ` IS NULL AND metadata ->> '` + successKey + `' IS NULL`
	// markerOf is the marker in a job's waitNote.
	markerOf = `coalesce(job.metadata -> '` + waitKey + `' ->> 'marker', '')`
	// A page of large jobs is cut short at this many bytes of arguments.
	maxPageBytes = "4194304"
	// A job with a lower id still waits without a place only if a fetch has skipped it, its priority is lower,
	// or it has not got as far as the middleware.
	// Looking further back for those would cost each delivery a scan.
	recentIDs = "200"
)

// The arguments for a JSON object that decodes as a storedRow, or as a wholeRow.
var (
	postgresStored = storedFields + `, 'metadata', metadata,
		'created', (extract(epoch FROM created_at) * 1000000)::bigint,
		'scheduled', (extract(epoch FROM scheduled_at) * 1000000)::bigint`
	postgresWhole = postgresStored + `, ` + otherFields + `, 'args', args, 'tags', tags, 'errors', errors,
		'attempted_by', attempted_by, 'unique_key', encode(unique_key, 'hex')`
	sqliteStored = storedFields + `, 'metadata', json(metadata),
		'created', ` + sqliteMicros("created_at") + `, 'scheduled', ` + sqliteMicros("scheduled_at")
	sqliteWhole = sqliteStored + `, ` + otherFields + `, 'args', json(args), 'tags', json(tags), 'errors', json(errors),
		'attempted_by', json(attempted_by), 'unique_key', hex(unique_key)`
)

// runningAndDue selects a queue's running jobs, its next available ones, and the scheduled ones that
// are due, which River takes up to 5 s to notice. With the priorities listed, its index finds those by their time.
func runningAndDue(queue, limit, now string) string {
	next := func(state string) string {
		return ` UNION ALL SELECT * FROM (
			SELECT * FROM {table} WHERE state = '` + state + `' AND queue = ` + queue + ` AND priority IN (1, 2, 3, 4)
				AND scheduled_at <= ` + now + ` ORDER BY priority, scheduled_at, id LIMIT ` + limit + `) AS job`
	}
	return `SELECT * FROM {table} WHERE state = 'running' AND queue = ` + queue + next("available") + next("scheduled")
}

var dialects = map[string]dialect{
	postgres: {
		read: `
			SELECT coalesce(json_agg(json_build_object(` + postgresStored + `)), '[]')::text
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
		refund: `UPDATE {table} SET attempt = attempt - 1 WHERE id = $1 AND attempt = $2 AND state = 'running'`,
		rename: `
			UPDATE {table} SET metadata = jsonb_build_object($3::text, metadata -> $2::text) || (metadata - $2::text)
			WHERE id = $1 AND metadata -> $2::text = $4::text::jsonb`,
		peek: `
			SELECT coalesce(json_agg(json_build_object(` + postgresWhole + `,
				'more', place = $2 OR bytes + pg_column_size(args) >= ` + maxPageBytes + `) ORDER BY place, attempted_at, id), '[]')::text
			FROM (
				SELECT *, 0 AS place, 0 AS bytes FROM {table} WHERE state = 'running' AND queue = $1
				UNION ALL (
					SELECT *, row_number() OVER fetched, sum(pg_column_size(args)) OVER fetched - pg_column_size(args)
					FROM (
						SELECT * FROM {table} WHERE state = 'available' AND queue = $1 AND scheduled_at <= now()
						ORDER BY priority, scheduled_at, id LIMIT $2
					) AS job
					WINDOW fetched AS (ORDER BY priority, scheduled_at, id))
			) AS job WHERE bytes < ` + maxPageBytes,
		whole: `SELECT coalesce(json_agg(json_build_object(` + postgresWhole + `)), '[]')::text FROM {table} WHERE id = $1`,
		unplaced: `
			SELECT coalesce(json_agg(json_build_object('id', id, 'state', state, 'created', created_at) ORDER BY id), '[]')::text
			FROM (
				SELECT * FROM {table} WHERE state = 'running' AND queue = $1 AND id + 0 < $2::bigint
				UNION ALL
				SELECT * FROM {table} WHERE id < $2 AND id > $2 - ` + recentIDs + `
					AND queue = $1 AND (state::text = 'available' AND scheduled_at <= now() OR ` + wasFetched + ` OR $3 AND ` + isUnrun + `)
			) AS job WHERE ` + isUnplaced,
		due: `
			SELECT coalesce(json_agg(json_build_object(` + postgresWhole + `) ORDER BY id), '[]')::text
			FROM (
				SELECT *, sum(pg_column_size(args)) OVER (ORDER BY id) - pg_column_size(args) AS bytes
				FROM (` + runningAndDue("$1", "$2", "now()") + `) AS job WHERE ` + nameOf + ` IS NULL
			) AS job WHERE bytes < ` + maxPageBytes,
		snooze: `
			WITH snooze AS (
				SELECT * FROM jsonb_to_recordset($1::text::jsonb)
					AS s(id bigint, attempt int, was text, at timestamptz, soon boolean, wait jsonb)
			), changed AS (
				UPDATE {table} AS job
				SET state = CASE WHEN snooze.soon THEN job.state ELSE 'scheduled' END, scheduled_at = snooze.at,
					metadata = job.metadata || jsonb_build_object(
						'` + markKey + `', (snooze.wait ->> 'marker') || '@' || job.attempt, '` + waitKey + `', snooze.wait)
				FROM snooze
				WHERE job.id = ANY (ARRAY(SELECT id FROM snooze)) AND job.id = snooze.id AND job.attempt = snooze.attempt
					AND job.state::text = 'available' AND job.scheduled_at <= now() AND ` + markerOf + ` = snooze.was
				RETURNING job.id
			)
			SELECT coalesce(json_agg(id ORDER BY id), '[]')::text FROM changed`,
		next: `
			SELECT coalesce(json_agg(json_build_object(` + postgresStored + `) ORDER BY scheduled_at, id), '[]')::text
			FROM (
				SELECT * FROM {table}
				WHERE state = 'available' AND queue = $1 AND priority = $2::int
					AND scheduled_at > $3::text::timestamptz AND scheduled_at <= now()
				ORDER BY scheduled_at, id LIMIT $4
			) AS job`,
		// A job keeps the waitNote that it has.
		pass: `
			WITH pass AS (SELECT * FROM jsonb_to_recordset($1::text::jsonb) AS p(id bigint, at timestamptz, wait jsonb))
			UPDATE {table} AS job
			SET scheduled_at = coalesce(pass.at, job.scheduled_at),
				metadata = job.metadata || '{"` + passedKey + `": true}' ||
					CASE WHEN pass.wait IS NULL OR job.metadata ->> '` + waitKey + `' IS NOT NULL THEN '{}'
					ELSE jsonb_build_object('` + waitKey + `', pass.wait) END
			FROM pass
			WHERE job.id = pass.id AND job.id = ANY (ARRAY(
				SELECT id FROM {table}
				WHERE id = ANY (ARRAY(SELECT id FROM pass)) AND state::text = 'available' AND scheduled_at <= now()
				FOR UPDATE SKIP LOCKED))`,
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
	// These write JSON as text, which every River reads. Older ones cannot read JSONB. A unary plus keeps
	// the planner off an index, where the ids are the shorter way.
	sqlite: {
		read: `
			SELECT json_group_array(json_object(` + sqliteStored + `))
			FROM {table} WHERE id IN (SELECT value FROM json_each(?))`,
		wake: `
			UPDATE {table} AS job
			SET state = 'available', scheduled_at = wake.value ->> 'at',
				metadata = json_set(json_remove(job.metadata, '$.` + markKey + `'), '$.` + waitKey + `', wake.value -> 'wait')
			FROM json_each(?) AS wake
			WHERE job.id = wake.value ->> 'id'
				AND +job.state IN ('scheduled', 'available')
				AND job.metadata ->> '` + markKey + `' = (wake.value ->> 'marker') || '@' || job.attempt`,
		restore: `
			UPDATE {table} SET scheduled_at = ?, metadata = json_remove(metadata, '$.` + waitKey + `')
			WHERE id = ? AND state = 'running'`,
		refund: `UPDATE {table} SET attempt = attempt - 1 WHERE id = ? AND attempt = ? AND state = 'running'`,
		rename: `
			UPDATE {table} SET metadata = json_insert(json_remove(metadata, '$.' || ?2), '$.' || ?3, metadata -> ?2)
			WHERE id = ?1 AND metadata ->> ?2 = (?4 ->> '$')`,
		peek: `
			SELECT json_group_array(json_object(` + sqliteWhole + `,
				'more', json(iif(place = ?2 OR bytes + length(args) >= ` + maxPageBytes + `, 'true', 'false'))) ORDER BY place, attempted_at, id)
			FROM (
				SELECT *, 0 AS place, 0 AS bytes FROM {table} WHERE state = 'running' AND queue = ?1
				UNION ALL
				SELECT *, row_number() OVER fetched, sum(length(args)) OVER fetched - length(args)
				FROM (
					SELECT * FROM {table} WHERE state = 'available' AND queue = ?1 AND scheduled_at <= ` + sqliteNow + `
					ORDER BY priority, scheduled_at, id LIMIT ?2)
				WINDOW fetched AS (ORDER BY priority, scheduled_at, id)
			) WHERE bytes < ` + maxPageBytes,
		whole: `SELECT json_group_array(json_object(` + sqliteWhole + `)) FROM {table} WHERE id = ?`,
		unplaced: `
			SELECT json_group_array(json_object('id', id, 'state', state, 'created', CAST(created_at AS text)) ORDER BY id)
			FROM (
				SELECT * FROM {table} WHERE state = 'running' AND queue = ?1 AND +id < ?2
				UNION ALL
				SELECT * FROM {table} WHERE id < ?2 AND id > ?2 - ` + recentIDs + `
					AND +queue = ?1 AND (+state = 'available' AND scheduled_at <= ` + sqliteNow + ` OR ` + wasFetched + ` OR ?3 AND ` + isUnrun + `)
			) WHERE ` + isUnplaced,
		due: `
			SELECT json_group_array(json_object(` + sqliteWhole + `) ORDER BY id)
			FROM (
				SELECT *, sum(length(args)) OVER (ORDER BY id) - length(args) AS bytes
				FROM (` + runningAndDue("?1", "?2", sqliteNow) + `) WHERE ` + nameOf + ` IS NULL
			) WHERE bytes < ` + maxPageBytes,
		snooze: `
			UPDATE {table} AS job
			SET state = CASE WHEN snooze.value ->> 'soon' THEN job.state ELSE 'scheduled' END, scheduled_at = snooze.value ->> 'at',
				metadata = json_set(job.metadata,
					'$.` + markKey + `', (snooze.value -> 'wait' ->> 'marker') || '@' || job.attempt, '$.` + waitKey + `', snooze.value -> 'wait')
			FROM json_each(?) AS snooze
			WHERE job.id = snooze.value ->> 'id' AND job.attempt = snooze.value ->> 'attempt'
				AND +job.state = 'available' AND job.scheduled_at <= ` + sqliteNow + ` AND ` + markerOf + ` = snooze.value ->> 'was'`,
		snoozed: `
			SELECT json_group_array(job.id ORDER BY job.id) FROM json_each(?) AS snooze CROSS JOIN {table} AS job
			WHERE job.id = snooze.value ->> 'id' AND ` + markerOf + ` = snooze.value -> 'wait' ->> 'marker'`,
		next: `
			SELECT json_group_array(json_object(` + sqliteStored + `) ORDER BY scheduled_at, id)
			FROM (
				SELECT * FROM {table}
				WHERE state = 'available' AND queue = ?1 AND priority = ?2 AND scheduled_at > ?3 AND scheduled_at <= ` + sqliteNow + `
				ORDER BY scheduled_at, id LIMIT ?4)`,
		pass: `
			UPDATE {table} AS job
			SET scheduled_at = coalesce(pass.value ->> 'at', job.scheduled_at),
				metadata = json_set(
					CASE WHEN pass.value -> 'wait' IS NULL OR job.metadata ->> '` + waitKey + `' IS NOT NULL THEN json(job.metadata)
					ELSE json_set(job.metadata, '$.` + waitKey + `', pass.value -> 'wait') END,
					'$.` + passedKey + `', json('true'))
			FROM json_each(?) AS pass
			WHERE job.id = pass.value ->> 'id' AND +job.state = 'available' AND job.scheduled_at <= ` + sqliteNow,
		identify: `SELECT file, name FROM pragma_database_list WHERE name = coalesce(nullif(?, ''), 'main') COLLATE NOCASE`,
		schemas:  `SELECT coalesce(group_concat(schema, ', '), '') FROM pragma_table_list WHERE name = 'river_job'`,
		// SQLite has that time only in seconds.
		ids:        []string{`SELECT id FROM {prefix}qlock_installation`},
		createID:   `CREATE TABLE IF NOT EXISTS {prefix}qlock_installation AS SELECT lower(hex(randomblob(6))) AS id`,
		timeLayout: "2006-01-02 15:04:05.000", // SQLite compares times as text
		order:      sqliteOrder,
	},
}

const sqliteNow = `datetime('now', 'subsec')`

// sqliteTime returns a column's time as SQLite's functions can read it. Older Rivers let the
// driver write some times, which then end in " +0000 UTC", so it cuts at the second space.
func sqliteTime(column string) string {
	return `substr(` + column + `, 1, 10 + instr(substr(` + column + `, 12) || ' ', ' '))`
}

func sqliteMicros(column string) string {
	return `1000 * CAST(round(1000 * unixepoch(` + sqliteTime(column) + `, 'subsec')) AS integer)`
}
