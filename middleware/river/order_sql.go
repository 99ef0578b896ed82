package riverlock

import "github.com/queuedlock/qlock/core"

// A sequence is the rows whose metadata has one name under orderKey, by id. A job's
// place is so inserted, and rolled back, with the job. The key is removed when the job
// succeeds or is passed. Finished rows then cost nothing, and a job that an operator
// retries is seen to have no place.
const (
	orderKey = "qlock_order"
	// positionKey stands in for the id of a job that joined late.
	positionKey = "qlock_position"
	// haltKey is willHalt or hasHalted, for a job that halts on failure.
	haltKey = "qlock_halt"
	// successKey records a success, as the job's attempts less its errors. Every attempt
	// but one that River completes adds an error or is refunded. So if that number has
	// grown, River has completed the job since, and an operator has retried it.
	successKey = "qlock_success"

	willHalt, hasHalted = "on failure", "halted"
)

// SQL that both databases read alike.
const (
	nameOf     = `(metadata ->> '` + orderKey + `')`
	haltOf     = `coalesce(metadata ->> '` + haltKey + `', '')`
	inSequence = nameOf + ` IS NOT NULL`
	isDeferred = inSequence + ` AND (metadata ->> '` + markKey + `') LIKE '` + core.OrderMarker + `@%'`
	// rowFields are the arguments for a JSON object that decodes as an orderedRow,
	// apart from its position, time and errors.
	rowFields = `'name', ` + nameOf + `, 'id', id, 'queue', queue, 'kind', kind, 'state', state, 'attempt', attempt,
		'max_attempts', max_attempts, 'mark', metadata ->> '` + markKey + `', 'halt', ` + haltOf

	orderIndex, deferredIndex = "river_job_qlock_order", "river_job_qlock_deferred"
)

// orderSQL has one database's statements on sequences. The driver reads only single
// rows, so a query for several gives one JSON array.
type orderSQL struct {
	list  string // takes a name, a position and a limit
	heads string // takes a JSON array of names, and where to stop counting
	// These take a name to go on after, and a limit.
	allNames, waitingNames string

	join    string // takes a name, willHalt or "", and a job's id
	succeed string // takes a job's id
	halt    string // takes a job's id
	remove  string // takes a name, a JSON array of ids, and whether to remove unfinished jobs too
	// deferNext takes a name, the id of the job to start behind, the back-stop and a limit.
	deferNext string

	createIndexes []string
	countIndexes  string // gives how many of them are usable
}

// skipNames returns the start of a query for the names of the rows that match where.
// It leaps from one name to the next in an index, however many jobs each has.
func skipNames(table, where, after, limit string) string {
	return `
		WITH RECURSIVE walk(name, n) AS (
			SELECT ` + after + `, 0
			UNION ALL
			SELECT (SELECT ` + nameOf + ` FROM ` + table + ` WHERE ` + where + ` AND ` + nameOf + ` > name ORDER BY 1 LIMIT 1), n + 1
			FROM walk WHERE name IS NOT NULL AND n < ` + limit + `
		), names AS (SELECT name FROM walk WHERE n > 0 AND name IS NOT NULL)`
}

// scanNames is skipNames for a table without the indexes, which it reads only once.
func scanNames(table, where, after, limit string) string {
	return `
		WITH names AS (
			SELECT DISTINCT ` + nameOf + ` AS name FROM ` + table + ` WHERE ` + where + ` AND ` + nameOf + ` > ` + after + `
			ORDER BY 1 LIMIT ` + limit + `
		)`
}
