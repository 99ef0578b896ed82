package riverlock

import (
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/joblookup"
)

// A sequence is the rows whose metadata has one name under orderKey, by id. A job's
// place is so inserted, and rolled back, with the job. The key is removed when the job
// succeeds or is passed. Finished rows then cost nothing, and a job that an operator
// retries is seen to have no place.
const (
	orderKey = "qlock_order"
	// spaceKey tells apart the namespaces that users give. A row without it is in all of them.
	spaceKey = "qlock_space"
	// ownerKey says which job these fields were written for, since metadata can be copied to
	// another. It is the job's kind at its insert, when the id is not known, and later its id.
	ownerKey = "qlock_for"
	// positionKey stands in for the id of a job that has joined a second time.
	positionKey = "qlock_position"
	// haltKey is willHalt or hasHalted, for a job that halts on failure.
	haltKey = "qlock_halt"
	// startedKey is the attempted_at of an attempt whose work has begun, if that is the last.
	startedKey = "qlock_started"
	// touchesKey counts the signs of life of a worker that has no lease.
	touchesKey = "qlock_touches"
	// runByKey is a promise.
	runByKey = "qlock_run_by"
	// successKey records a success, as the job's attempts less its errors. Every attempt
	// but one that River completes adds an error or is refunded. So if that number has
	// grown, River has completed the job since, and an operator has retried it.
	successKey = "qlock_success"
	// changeKey is a random text by which a process finds the rows that its own statement has
	// skipped or rescued. The driver reports no row counts.
	changeKey = "qlock_change"
	// clientsKey is an object with the signatures of clients that have an ordered middleware: see clients.go.
	clientsKey = "qlock_clients"

	willHalt, hasHalted = "on failure", "halted"

	// riverRescueError is what River's own rescuer stores.
	riverRescueError = "Stuck job rescued by JobRescuer"
)

// placeKeys are removed when a job leaves its sequence.
var placeKeys = []string{orderKey, spaceKey, positionKey, haltKey, startedKey, touchesKey, runByKey}

// SQL that both databases read alike.
const (
	nameOf     = `(metadata ->> '` + orderKey + `')`
	haltOf     = `coalesce(metadata ->> '` + haltKey + `', '')`
	spaceOf    = `(metadata ->> '` + spaceKey + `')`
	inSequence = nameOf + ` IS NOT NULL`
	isDeferred = inSequence + ` AND (metadata ->> '` + markKey + `') LIKE '` + jobdriver.OrderMarker + `@%'`
	touches    = `coalesce(CAST(metadata ->> '` + touchesKey + `' AS integer), 0)`
	isOwn      = joblookup.RiverIsOwn
	// isNew says that the job has never been in a sequence.
	isNew = `(metadata ->> '` + ownerKey + `' IS NULL OR NOT ` + isOwn + `)`
	// isCancelling says that an operator has cancelled the job, or asked for that.
	isCancelling = `metadata -> '` + cancelKey + `' IS NOT NULL`
	// A cast of the state keeps the planner off River's index of all the jobs in that state.
	hasFailed = `(CAST(state AS text) = 'discarded' OR CAST(state AS text) = 'cancelled' AND NOT ` + isCancelling + `)`
	isWaiting = `CAST(state AS text) IN ('available', 'scheduled', 'retryable', 'pending')`
	// rowFields are the arguments for a JSON object that decodes as an orderedRow, apart from
	// its position, times, client and errors.
	rowFields = `'name', ` + nameOf + `, 'id', id, 'queue', queue, 'kind', kind, 'state', state, 'attempt', attempt,
		'max_attempts', max_attempts, 'mark', metadata ->> '` + markKey + `', 'halt', ` + haltOf + `,
		'owner', metadata ->> '` + ownerKey + `', 'promise', metadata -> '` + runByKey + `',
		'due', metadata -> '` + waitKey + `' ->> 'scheduled_at', 'cancelling', CAST(` + isCancelling + ` AS integer)`

	orderIndex, deferredIndex = "river_job_qlock_order", "river_job_qlock_deferred"
)

// inSpace selects the rows of a space, which has only hexadecimal digits.
func inSpace(space string) string {
	return `coalesce(` + spaceOf + `, '` + space + `') = '` + space + `'`
}

// inOtherSpaces selects the sequences of other spaces that have a job of a queue and a kind.
func inOtherSpaces(table, space, queue, kind string) string {
	return inSequence + ` AND (` + nameOf + `, ` + spaceOf + `) IN (
		SELECT ` + nameOf + `, ` + spaceOf + ` FROM ` + table + `
		WHERE ` + inSequence + ` AND NOT ` + inSpace(space) + ` AND queue = ` + queue + ` AND kind = ` + kind + `)`
}

// orderSQL has one database's statements on the sequences of one space. The driver reads only
// single rows, so a query for several gives one JSON array. "ids" is a JSON array too.
type orderSQL struct {
	list    string // takes a name, a position and a limit
	byID    string // takes a job's id
	running string
	heads   string // takes a JSON array of names, and where to stop counting
	args    string // takes ids; gives an object with each one's args
	changed string // takes ids and a change's text; gives those that have it
	signed  string // takes two signatures; gives a number above 0 if a row has either
	// These take a name to go on after, and a limit.
	allNames, waitingNames string

	join    string // takes a name, willHalt or "", and a job's id
	adopt   string // takes a queue and a kind; takes over the sequences that have such a job
	move    string // takes a name, ids, and their new name
	begin   string // takes a job's id
	touch   string // takes ids
	sign    string // takes a job's id and a signature
	succeed string // takes a job's id, and its attempts less its errors
	halt    string // takes a job's id
	remove  string // takes a name, ids, and whether to remove unfinished jobs too
	rescue  string // takes a job's id, its heartbeat, a change's text and the error's
	promise string // takes a job's id, and a promise as JSON
	skip    string // takes a name, ids and a change's text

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

// rescuedState returns the state of a running job whose worker is gone. isLast says that it was on
// its last attempt, and had begun.
func rescuedState(isLast string) string {
	return `CASE WHEN ` + isCancelling + ` THEN 'cancelled' WHEN ` + isLast + ` THEN 'discarded' ELSE 'available' END`
}
