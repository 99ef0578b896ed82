package riverlock

import (
	"strings"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/joblookup"
)

// postgresOrder returns the statements for a space, and the tables with the given prefix. That
// is empty, or a quoted schema and a dot.
func postgresOrder(prefix, space string, indexed bool) orderSQL {
	const (
		position  = joblookup.RiverPostgresPosition
		fetched   = `coalesce(extract(epoch FROM attempted_at)::text, '')`
		heartbeat = `(` + fetched + ` || '+' || ` + touches + `)`
		row       = `json_build_object(` + rowFields + `, 'position', ` + position + `, 'at', scheduled_at, 'created', created_at,
			'heartbeat', ` + heartbeat + `, 'client', attempted_by[cardinality(attempted_by)],
			'errors', cardinality(errors), 'error', errors[cardinality(errors)] ->> 'error')`
		rows       = `SELECT coalesce(json_agg(` + row + ` ORDER BY ` + position + `), '[]')::text FROM `
		owned      = `jsonb_build_object('` + ownerKey + `', id::text)`
		net        = `attempt - coalesce(cardinality(errors), 0)`
		hasPlace   = `metadata -> '` + orderKey + `' IS NOT NULL`
		hasName    = `metadata -> '` + orderKey + `' = to_jsonb($1::text)`
		beganLast  = `(attempt >= max_attempts AND coalesce(metadata ->> '` + startedKey + `', '') = ` + fetched + `)`
		deferredAt = `jsonb_build_object('` + markKey + `', '` + jobdriver.OrderMarker + `@' || attempt, '` + waitKey + `',
			jsonb_build_object('lock', ` + nameOf + `, 'marker', '` + jobdriver.OrderMarker + `', 'scheduled_at', scheduled_at))`
	)
	table := prefix + "river_job"
	unmarked := `(metadata - '{` + strings.Join(placeKeys, ",") + `}'::text[])`
	among := func(ids string) string {
		return `id = ANY (ARRAY(SELECT jsonb_array_elements_text(` + ids + `::text::jsonb)::bigint))`
	}
	signedBy := func(signature string) string {
		return `metadata @> jsonb_build_object('` + clientsKey + `', jsonb_build_object(` + signature + `::text, true))`
	}
	// Without our indexes, River's own on the metadata finds the rows. With ours the
	// planner must not be offered that one, since it would then sort a whole sequence.
	named := func(name string) string {
		if indexed {
			return nameOf + ` = ` + name
		}
		return nameOf + ` = ` + name + ` AND metadata @> jsonb_build_object('` + orderKey + `', ` + name + `)`
	}
	// The planner has no statistics on the space. It takes a plain comparison to match few rows,
	// and would again sort them all, but takes a CASE to match half.
	sequence := func(name string) string {
		return table + ` WHERE ` + named(name) + ` AND CASE WHEN ` + inSpace(space) + ` THEN true ELSE false END`
	}
	names := func(where string) string {
		const aggregate = ` SELECT coalesce(json_agg(name ORDER BY name), '[]')::text FROM names`
		if indexed {
			return skipNames(table, where, "$1::text", "$2") + aggregate
		}
		return scanNames(table, `metadata ? '`+orderKey+`' AND `+where, "$1::text", "$2") + aggregate
	}
	return orderSQL{
		list:    rows + `(SELECT * FROM ` + sequence("$1::text") + ` AND ` + position + ` > $2 ORDER BY ` + position + ` LIMIT $3) AS job`,
		byID:    rows + table + ` WHERE id = $1 AND ` + hasPlace,
		running: rows + table + ` WHERE state = 'running' AND ` + hasPlace + ` AND ` + inSpace(space),
		heads: `
			SELECT coalesce(json_agg(json_build_object('first', first.job, 'length', counted.length, 'since', counted.since)), '[]')::text
			FROM jsonb_array_elements_text($1::text::jsonb) AS wanted(name),
				LATERAL (SELECT ` + row + ` AS job FROM (SELECT * FROM ` + sequence("wanted.name") + ` ORDER BY ` + position + ` LIMIT 1) AS job) AS first,
				LATERAL (
					SELECT count(*) + 1 AS length, min(created_at) AS since
					FROM (SELECT created_at FROM ` + sequence("wanted.name") + ` ORDER BY ` + position + ` LIMIT $2 - 1 OFFSET 1) AS job) AS counted`,
		args:     `SELECT coalesce(json_object_agg(id, args), '{}')::text FROM ` + table + ` WHERE ` + among("$1"),
		changed:  `SELECT coalesce(json_agg(id), '[]')::text FROM ` + table + ` WHERE ` + among("$1") + ` AND metadata ->> '` + changeKey + `' = $2`,
		allNames: names(inSequence), waitingNames: names(isDeferred),
		// For a count the planner takes River's index on the metadata. For EXISTS it would hope to be lucky in a scan.
		signed: `SELECT count(*)::text FROM ` + table + ` WHERE ` + signedBy("$1") + ` OR ` + signedBy("$2"),

		// A number from the ids' own sequence is behind every job so far, and ahead of the next.
		join: `
			UPDATE ` + table + ` SET metadata = (CASE WHEN ` + isOwn + ` THEN metadata ELSE ` + unmarked + ` END - '` + successKey + `') ||
				` + owned + ` || jsonb_build_object('` + orderKey + `', $1::text, '` + spaceKey + `', '` + space + `', '` + haltKey + `', $2::text) ||
				CASE WHEN ` + hasPlace + ` OR ` + isNew + ` THEN '{}'
				ELSE jsonb_build_object('` + positionKey + `', nextval('` + table + `_id_seq')) END
			WHERE id = $3 AND state::text <> 'completed' AND (NOT ` + isOwn + ` OR coalesce((metadata ->> '` + successKey + `')::int < ` + net + `, true)
				AND (` + nameOf + ` IS DISTINCT FROM $1::text OR (` + haltOf + ` = '') <> ($2::text = '') OR NOT ` + inSpace(space) + `))`,
		adopt: `
			UPDATE ` + table + ` SET metadata = metadata || '{"` + spaceKey + `": "` + space + `"}'
			WHERE ` + inOtherSpaces(table, space, "$1", "$2"),
		move: `
			UPDATE ` + table + ` SET metadata = metadata || jsonb_build_object('` + orderKey + `', $3::text)
			WHERE ` + among("$2") + ` AND ` + hasName,
		begin: `
			UPDATE ` + table + ` SET metadata = (metadata - '` + runByKey + `') || jsonb_build_object('` + startedKey + `', ` + fetched + `)
			WHERE id = $1 AND ` + hasPlace,
		touch: `UPDATE ` + table + ` SET metadata = metadata || jsonb_build_object('` + touchesKey + `', ` + touches + ` + 1) WHERE ` + among("$1") + ` AND ` + hasPlace,
		sign: `
			UPDATE ` + table + ` SET metadata = metadata ||
				jsonb_build_object('` + clientsKey + `', coalesce(metadata -> '` + clientsKey + `', '{}') || jsonb_build_object($2::text, true))
			WHERE id = $1 AND NOT ` + signedBy("$2"),
		succeed: `
			UPDATE ` + table + ` SET metadata = ` + unmarked + ` || ` + owned + ` || jsonb_build_object('` + successKey + `', $2::int)
			WHERE id = $1 AND ` + hasPlace,
		// A job that commits late may have a lower id, and must not pass the halt.
		halt: `
			UPDATE ` + table + ` SET metadata = metadata || ` + owned + ` || '{"` + haltKey + `": "` + hasHalted + `", "` + positionKey + `": 0}'
			WHERE id = $1 AND ` + hasFailed + ` AND ` + hasPlace,
		remove: `
			UPDATE ` + table + ` SET metadata = ` + unmarked + `
			WHERE ` + among("$2") + ` AND ` + hasName + ` AND (finalized_at IS NOT NULL OR NOT ` + isOwn + ` OR $3)`,
		// Its scheduled_at has passed, and so puts it ahead of the backlog.
		rescue: `
			UPDATE ` + table + ` SET state = (` + rescuedState(beganLast) + `)::` + prefix + `river_job_state,
				finalized_at = CASE WHEN ` + isCancelling + ` OR ` + beganLast + ` THEN now() END,
				max_attempts = CASE WHEN ` + beganLast + ` THEN max_attempts ELSE greatest(max_attempts, attempt + 1) END,
				errors = array_append(errors, jsonb_build_object('at', now(), 'attempt', attempt, 'error', $4::text, 'trace', '')),
				metadata = (metadata - '` + markKey + `') || jsonb_build_object('` + changeKey + `', $3::text)
			WHERE id = $1 AND state::text = 'running' AND ` + heartbeat + ` = $2 AND ` + hasPlace,
		promise: `
			UPDATE ` + table + ` SET metadata = metadata || ` + owned + ` || jsonb_build_object('` + runByKey + `', $2::text::jsonb) ||
				CASE WHEN state::text = 'scheduled' AND scheduled_at <= now() AND metadata -> '` + waitKey + `' IS NULL THEN ` + deferredAt + ` ELSE '{}' END
			WHERE id = $1 AND ` + hasPlace,
		skip: `
			UPDATE ` + table + ` SET state = 'completed', finalized_at = now(),
				scheduled_at = coalesce((metadata -> '` + waitKey + `' ->> 'scheduled_at')::timestamptz, scheduled_at),
				metadata = (` + unmarked + ` - '{` + markKey + `,` + waitKey + `}'::text[]) ||
					jsonb_build_object('` + skippedKey + `', $1::text, '` + changeKey + `', $3::text)
			WHERE id = ANY (ARRAY(
				SELECT id FROM ` + table + ` WHERE ` + among("$2") + ` AND ` + hasName + ` AND ` + isWaiting + ` FOR UPDATE SKIP LOCKED))`,

		createIndexes: []string{
			`CREATE INDEX CONCURRENTLY IF NOT EXISTS ` + orderIndex + ` ON ` + table + ` (` + nameOf + `, ` + position + `) WHERE ` + inSequence,
			`CREATE INDEX CONCURRENTLY IF NOT EXISTS ` + deferredIndex + ` ON ` + table + ` (` + nameOf + `) WHERE ` + isDeferred,
		},
		countIndexes: `
			SELECT count(*) FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON pg_class.oid = indexrelid
			WHERE indrelid = '` + table + `'::regclass AND indisvalid AND relname IN ('` + orderIndex + `', '` + deferredIndex + `')`,
	}
}
