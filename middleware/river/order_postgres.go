package riverlock

import "github.com/queuedlock/qlock/core"

// postgresOrder returns the statements for the tables with the given prefix, which is
// empty, or a quoted schema and a dot.
func postgresOrder(prefix string, indexed bool) orderSQL {
	const (
		position = `(coalesce((metadata ->> '` + positionKey + `')::bigint, id))`
		row      = `json_build_object(` + rowFields + `, 'position', ` + position + `, 'at', scheduled_at, 'errors', cardinality(errors))`
		unmarked = `(metadata - '{` + orderKey + `,` + positionKey + `,` + haltKey + `}'::text[])`
		net      = `attempt - coalesce(cardinality(errors), 0)`
	)
	table := prefix + "river_job"
	// Without our indexes, River's own on the metadata finds the rows. With ours the
	// planner must not be offered that one, since it would then sort a whole sequence.
	sequence := func(name string) string {
		rows := table + ` WHERE ` + nameOf + ` = ` + name
		if indexed {
			return rows
		}
		return rows + ` AND metadata @> jsonb_build_object('` + orderKey + `', ` + name + `)`
	}
	names := func(where string) string {
		const aggregate = ` SELECT coalesce(json_agg(name ORDER BY name), '[]')::text FROM names`
		if indexed {
			return skipNames(table, where, "$1::text", "$2") + aggregate
		}
		return scanNames(table, `metadata ? '`+orderKey+`' AND `+where, "$1::text", "$2") + aggregate
	}
	return orderSQL{
		list: `
			SELECT coalesce(json_agg(` + row + ` ORDER BY ` + position + `), '[]')::text
			FROM (SELECT * FROM ` + sequence("$1::text") + ` AND ` + position + ` > $2 ORDER BY ` + position + ` LIMIT $3) AS job`,
		heads: `
			SELECT coalesce(json_agg(json_build_object('first', first.job, 'length', counted.length)), '[]')::text
			FROM jsonb_array_elements_text($1::text::jsonb) AS wanted(name),
				LATERAL (SELECT ` + row + ` AS job FROM (SELECT * FROM ` + sequence("wanted.name") + ` ORDER BY ` + position + ` LIMIT 1) AS job) AS first,
				LATERAL (SELECT count(*) AS length FROM (SELECT FROM ` + sequence("wanted.name") + ` ORDER BY ` + position + ` LIMIT $2) AS job) AS counted`,
		allNames: names(inSequence), waitingNames: names(isDeferred),

		// A number from the ids' own sequence is behind every job so far, and ahead of the next.
		join: `
			UPDATE ` + table + ` SET metadata = (metadata - '` + successKey + `') || jsonb_build_object('` + haltKey + `', $2::text) ||
				CASE WHEN ` + nameOf + ` = $1::text THEN '{}'
				ELSE jsonb_build_object('` + orderKey + `', $1::text, '` + positionKey + `', nextval('` + table + `_id_seq')) END
			WHERE id = $3 AND coalesce((metadata ->> '` + successKey + `')::int < ` + net + `, true)
				AND (` + nameOf + ` IS DISTINCT FROM $1::text OR (` + haltOf + ` = '') <> ($2::text = ''))`,
		succeed: `
			UPDATE ` + table + ` SET metadata = ` + unmarked + ` || jsonb_build_object('` + successKey + `', ` + net + `)
			WHERE id = $1 AND metadata -> '` + orderKey + `' IS NOT NULL`,
		// A job that commits late may have a lower id, and must not pass the halt.
		halt: `
			UPDATE ` + table + ` SET metadata = metadata || '{"` + haltKey + `": "` + hasHalted + `", "` + positionKey + `": 0}'
			WHERE id = $1 AND state::text = 'discarded' AND metadata -> '` + orderKey + `' IS NOT NULL`,
		remove: `
			UPDATE ` + table + ` SET metadata = ` + unmarked + `
			WHERE id = ANY (ARRAY(SELECT jsonb_array_elements_text($2::text::jsonb)::bigint))
				AND metadata -> '` + orderKey + `' = to_jsonb($1::text) AND (finalized_at IS NOT NULL OR $3)`,
		// The cast of the state keeps the planner off River's index of all available jobs.
		deferNext: `
			WITH next AS MATERIALIZED (
				SELECT id FROM ` + sequence("$1::text") + ` AND ` + position + ` > (SELECT ` + position + ` FROM ` + table + ` WHERE id = $2)
				ORDER BY ` + position + ` LIMIT $4
			), due AS MATERIALIZED (
				SELECT id FROM ` + table + ` WHERE id = ANY (ARRAY(SELECT id FROM next))
					AND state::text = 'available' AND scheduled_at <= now() AND metadata -> '` + waitKey + `' IS NULL
				FOR UPDATE SKIP LOCKED
			)
			UPDATE ` + table + ` SET state = 'scheduled', scheduled_at = $3::text::timestamptz,
				metadata = metadata || jsonb_build_object('` + markKey + `', '` + core.OrderMarker + `@' || attempt,
					'` + waitKey + `', jsonb_build_object('lock', $1::text, 'marker', '` + core.OrderMarker + `', 'scheduled_at', scheduled_at))
			WHERE id = ANY (ARRAY(SELECT id FROM due))`,

		createIndexes: []string{
			`CREATE INDEX CONCURRENTLY IF NOT EXISTS ` + orderIndex + ` ON ` + table + ` (` + nameOf + `, ` + position + `) WHERE ` + inSequence,
			`CREATE INDEX CONCURRENTLY IF NOT EXISTS ` + deferredIndex + ` ON ` + table + ` (` + nameOf + `) WHERE ` + isDeferred,
		},
		countIndexes: `
			SELECT count(*) FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON pg_class.oid = indexrelid
			WHERE indrelid = '` + table + `'::regclass AND indisvalid AND relname IN ('` + orderIndex + `', '` + deferredIndex + `')`,
	}
}
