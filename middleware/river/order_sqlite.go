package riverlock

import "github.com/queuedlock/qlock/core"

// sqliteOrder is [postgresOrder] for SQLite.
func sqliteOrder(prefix string, indexed bool) orderSQL {
	const (
		// SQLite has no sequence for a late job to draw from, so this leaves room between ids.
		position = `(coalesce(metadata ->> '` + positionKey + `', id << 20))`
		unmarked = `json_remove(metadata, '$.` + orderKey + `', '$.` + positionKey + `', '$.` + haltKey + `')`
		net      = `attempt - coalesce(json_array_length(errors), 0)`
	)
	scheduledAt := `strftime('%Y-%m-%dT%H:%M:%fZ', ` + sqliteTime("scheduled_at") + `)`
	row := `json_object(` + rowFields + `, 'position', ` + position + `, 'at', ` + scheduledAt + `, 'errors', json_array_length(errors))`
	table := prefix + "river_job"
	sequence := func(name string) string { return table + ` WHERE ` + nameOf + ` = ` + name }
	names := func(where string) string {
		const aggregate = ` SELECT json_group_array(name ORDER BY name) FROM names`
		if indexed {
			return skipNames(table, where, "?1", "?2") + aggregate
		}
		return scanNames(table, where, "?1", "?2") + aggregate
	}
	// A unary plus keeps the planner off an index, where the ids are the shorter way.
	return orderSQL{
		list: `
			SELECT json_group_array(` + row + ` ORDER BY ` + position + `)
			FROM (SELECT * FROM ` + sequence("?1") + ` AND ` + position + ` > ?2 ORDER BY ` + position + ` LIMIT ?3)`,
		heads: `
			SELECT json_group_array(json_object('first', json(first), 'length', length)) FROM (
				SELECT (SELECT ` + row + ` FROM ` + sequence("+wanted.value") + ` ORDER BY ` + position + ` LIMIT 1) AS first,
					(SELECT count(*) FROM (SELECT 1 FROM ` + sequence("+wanted.value") + ` LIMIT ?2)) AS length
				FROM json_each(?1) AS wanted
			) WHERE length > 0`,
		allNames: names(inSequence), waitingNames: names(isDeferred),

		join: `
			UPDATE ` + table + ` SET metadata = json_set(json_remove(metadata, '$.` + successKey + `'),
				'$.` + haltKey + `', ?2, '$.` + orderKey + `', ?1, '$.` + positionKey + `',
				CASE WHEN ` + nameOf + ` = ?1 THEN ` + position + `
				ELSE 1 + max((SELECT max(id) FROM ` + table + `) << 20, coalesce((SELECT max(` + position + `) FROM ` + sequence("?1") + `), 0)) END)
			WHERE id = ?3 AND coalesce(metadata ->> '` + successKey + `' < ` + net + `, true)
				AND (` + nameOf + ` IS NOT ?1 OR (` + haltOf + ` = '') <> (?2 = ''))`,
		succeed: `
			UPDATE ` + table + ` SET metadata = json_set(` + unmarked + `, '$.` + successKey + `', ` + net + `)
			WHERE id = ?1 AND ` + inSequence,
		halt: `
			UPDATE ` + table + ` SET metadata = json_set(metadata, '$.` + haltKey + `', '` + hasHalted + `')
			WHERE id = ?1 AND state = 'discarded' AND ` + inSequence,
		remove: `
			UPDATE ` + table + ` SET metadata = ` + unmarked + `
			WHERE id IN (SELECT value FROM json_each(?2)) AND +` + nameOf + ` = ?1 AND (finalized_at IS NOT NULL OR ?3)`,
		deferNext: `
			UPDATE ` + table + ` SET state = 'scheduled', scheduled_at = ?3,
				metadata = json_set(metadata, '$.` + markKey + `', '` + core.OrderMarker + `@' || attempt,
					'$.` + waitKey + `', json_object('lock', ?1, 'marker', '` + core.OrderMarker + `', 'scheduled_at', ` + scheduledAt + `))
			WHERE id IN (
				SELECT id FROM ` + sequence("?1") + ` AND ` + position + ` > (SELECT ` + position + ` FROM ` + table + ` WHERE id = ?2)
				ORDER BY ` + position + ` LIMIT ?4
			) AND +state = 'available' AND scheduled_at <= datetime('now', 'subsec') AND metadata -> '` + waitKey + `' IS NULL`,

		createIndexes: []string{
			`CREATE INDEX IF NOT EXISTS ` + prefix + orderIndex + ` ON river_job (` + nameOf + `, ` + position + `) WHERE ` + inSequence,
			`CREATE INDEX IF NOT EXISTS ` + prefix + deferredIndex + ` ON river_job (` + nameOf + `) WHERE ` + isDeferred,
		},
		countIndexes: `SELECT count(*) FROM ` + prefix + `sqlite_schema WHERE type = 'index' AND name IN ('` + orderIndex + `', '` + deferredIndex + `')`,
	}
}
