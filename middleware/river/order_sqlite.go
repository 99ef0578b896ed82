package riverlock

import (
	"strings"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/joblookup"
)

// sqliteOrder is [postgresOrder] for SQLite.
func sqliteOrder(prefix, space string, indexed bool) orderSQL {
	const (
		// SQLite has no sequence for a late job to draw from, so this leaves room between ids.
		position  = joblookup.RiverSQLitePosition
		fetched   = `coalesce(CAST(attempted_at AS text), '')`
		heartbeat = `(` + fetched + ` || '+' || ` + touches + `)`
		owned     = `'$.` + ownerKey + `', CAST(id AS text)`
		net       = `attempt - coalesce(json_array_length(errors), 0)`
		beganLast = `(attempt >= max_attempts AND coalesce(metadata ->> '` + startedKey + `', '') = ` + fetched + `)`
		// A unary plus keeps the planner off an index, where the ids are the shorter way.
		hasName = `+` + nameOf + ` = ?1`
	)
	rfc3339 := func(time string) string { return `strftime('%Y-%m-%dT%H:%M:%fZ', ` + time + `)` }
	scheduledAt := rfc3339(sqliteTime("scheduled_at"))
	row := `json_object(` + rowFields + `, 'position', ` + position + `, 'at', ` + scheduledAt + `, 'created', ` + rfc3339(sqliteTime("created_at")) + `,
		'heartbeat', ` + heartbeat + `, 'client', attempted_by ->> '$[#-1]', 'errors', json_array_length(errors), 'error', errors ->> '$[#-1].error')`
	rows := `SELECT json_group_array(` + row + ` ORDER BY ` + position + `) FROM `
	unmarked := `json_remove(metadata, '$.` + strings.Join(placeKeys, `', '$.`) + `')`
	deferredAt := `'$.` + markKey + `', '` + jobdriver.OrderMarker + `@' || attempt,
		'$.` + waitKey + `', json_object('lock', ` + nameOf + `, 'marker', '` + jobdriver.OrderMarker + `', 'scheduled_at', ` + scheduledAt + `)`
	table := prefix + "river_job"
	among := func(ids string) string { return `id IN (SELECT value FROM json_each(` + ids + `))` }
	sequence := func(name string) string { return table + ` WHERE ` + nameOf + ` = ` + name + ` AND ` + inSpace(space) }
	names := func(where string) string {
		const aggregate = ` SELECT json_group_array(name ORDER BY name) FROM names`
		if indexed {
			return skipNames(table, where, "?1", "?2") + aggregate
		}
		return scanNames(table, where, "?1", "?2") + aggregate
	}
	return orderSQL{
		list:    rows + `(SELECT * FROM ` + sequence("?1") + ` AND ` + position + ` > ?2 ORDER BY ` + position + ` LIMIT ?3)`,
		byID:    rows + table + ` WHERE id = ?1 AND ` + inSequence,
		running: rows + table + ` WHERE state = 'running' AND +` + inSequence + ` AND ` + inSpace(space),
		heads: `
			SELECT json_group_array(json_object('first', json(first), 'length', length, 'since', since)) FROM (
				SELECT (SELECT ` + row + ` FROM ` + sequence("+wanted.value") + ` ORDER BY ` + position + ` LIMIT 1) AS first,
					(SELECT count(*) FROM (SELECT 1 FROM ` + sequence("+wanted.value") + ` LIMIT ?2)) AS length,
					(SELECT ` + rfc3339(sqliteTime("created_at")) + ` FROM ` + sequence("+wanted.value") + ` ORDER BY ` + position + ` LIMIT 1 OFFSET 1) AS since
				FROM json_each(?1) AS wanted
			) WHERE length > 0`,
		args:     `SELECT json_group_object(CAST(id AS text), json(args)) FROM ` + table + ` WHERE ` + among("?1"),
		changed:  `SELECT json_group_array(id) FROM ` + table + ` WHERE ` + among("?1") + ` AND metadata ->> '` + changeKey + `' = ?2`,
		allNames: names(inSequence), waitingNames: names(isDeferred),
		signed: `
			SELECT CAST(count(*) AS text) FROM (
				SELECT 1 FROM ` + table + ` AS job, json_each(job.metadata, '$.` + clientsKey + `') WHERE key IN (?1, ?2) ORDER BY job.id DESC LIMIT 1)`,

		join: `
			UPDATE ` + table + ` SET metadata = json_set(
				json_remove(CASE WHEN ` + isOwn + ` THEN json(metadata) ELSE ` + unmarked + ` END, '$.` + successKey + `'),
				` + owned + `, '$.` + orderKey + `', ?1, '$.` + spaceKey + `', '` + space + `', '$.` + haltKey + `', ?2, '$.` + positionKey + `',
				CASE WHEN NOT ` + inSequence + ` AND NOT ` + isNew + `
				THEN 1 + max((SELECT max(id) FROM ` + table + `) << 20, coalesce((SELECT max(` + position + `) FROM ` + sequence("?1") + `), 0))
				WHEN ` + isOwn + ` THEN ` + position + ` ELSE id << 20 END)
			WHERE id = ?3 AND state <> 'completed' AND (NOT ` + isOwn + ` OR coalesce(metadata ->> '` + successKey + `' < ` + net + `, true)
				AND (` + nameOf + ` IS NOT ?1 OR (` + haltOf + ` = '') <> (?2 = '') OR NOT ` + inSpace(space) + `))`,
		adopt: `
			UPDATE ` + table + ` SET metadata = json_set(metadata, '$.` + spaceKey + `', '` + space + `')
			WHERE ` + inOtherSpaces(table, space, "?1", "?2"),
		move: `UPDATE ` + table + ` SET metadata = json_set(metadata, '$.` + orderKey + `', ?3) WHERE ` + among("?2") + ` AND ` + hasName,
		begin: `
			UPDATE ` + table + ` SET metadata = json_set(json_remove(metadata, '$.` + runByKey + `'), '$.` + startedKey + `', ` + fetched + `)
			WHERE id = ?1 AND ` + inSequence,
		touch: `UPDATE ` + table + ` SET metadata = json_set(metadata, '$.` + touchesKey + `', ` + touches + ` + 1) WHERE ` + among("?1") + ` AND +` + inSequence,
		sign:  `UPDATE ` + table + ` SET metadata = json_patch(metadata, json_object('` + clientsKey + `', json_object(?2, json('true')))) WHERE id = ?1`,
		succeed: `
			UPDATE ` + table + ` SET metadata = json_set(` + unmarked + `, ` + owned + `, '$.` + successKey + `', ?2)
			WHERE id = ?1 AND ` + inSequence,
		halt: `
			UPDATE ` + table + ` SET metadata = json_set(metadata, ` + owned + `, '$.` + haltKey + `', '` + hasHalted + `', '$.` + positionKey + `', 0)
			WHERE id = ?1 AND ` + hasFailed + ` AND ` + inSequence,
		remove: `
			UPDATE ` + table + ` SET metadata = ` + unmarked + `
			WHERE ` + among("?2") + ` AND ` + hasName + ` AND (finalized_at IS NOT NULL OR NOT ` + isOwn + ` OR ?3)`,
		rescue: `
			UPDATE ` + table + ` SET state = ` + rescuedState(beganLast) + `,
				finalized_at = CASE WHEN ` + isCancelling + ` OR ` + beganLast + ` THEN ` + sqliteNow + ` END,
				max_attempts = CASE WHEN ` + beganLast + ` THEN max_attempts ELSE max(max_attempts, attempt + 1) END,
				errors = json_insert(coalesce(errors, '[]'), '$[#]', json_object('at', ` + rfc3339(`'now'`) + `, 'attempt', attempt, 'error', ?4, 'trace', '')),
				metadata = json_set(json_remove(metadata, '$.` + markKey + `'), '$.` + changeKey + `', ?3)
			WHERE id = ?1 AND +state = 'running' AND ` + heartbeat + ` = ?2 AND ` + inSequence,
		promise: `
			UPDATE ` + table + ` SET metadata = json_set(
				CASE WHEN state = 'scheduled' AND scheduled_at <= ` + sqliteNow + ` AND metadata -> '` + waitKey + `' IS NULL
				THEN json_set(metadata, ` + deferredAt + `) ELSE json(metadata) END,
				` + owned + `, '$.` + runByKey + `', json(?2))
			WHERE id = ?1 AND ` + inSequence,
		skip: `
			UPDATE ` + table + ` SET state = 'completed', finalized_at = ` + sqliteNow + `,
				scheduled_at = coalesce(datetime(metadata -> '` + waitKey + `' ->> 'scheduled_at', 'subsec'), scheduled_at),
				metadata = json_set(json_remove(` + unmarked + `, '$.` + markKey + `', '$.` + waitKey + `'),
					'$.` + skippedKey + `', ?1, '$.` + changeKey + `', ?3)
			WHERE ` + among("?2") + ` AND ` + hasName + ` AND ` + isWaiting,

		createIndexes: []string{
			`CREATE INDEX IF NOT EXISTS ` + prefix + orderIndex + ` ON river_job (` + nameOf + `, ` + position + `) WHERE ` + inSequence,
			`CREATE INDEX IF NOT EXISTS ` + prefix + deferredIndex + ` ON river_job (` + nameOf + `) WHERE ` + isDeferred,
		},
		countIndexes: `SELECT count(*) FROM ` + prefix + `sqlite_schema WHERE type = 'index' AND name IN ('` + orderIndex + `', '` + deferredIndex + `')`,
	}
}
