package postgres

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// A statement that waits for a lock has a snapshot, and CREATE INDEX CONCURRENTLY waits for all
// older snapshots. If the lock's holder runs that, the two wait for each other. So outside a
// transaction a wait is cut into slices, each of which ends before the server would look for a
// deadlock.

// maxSlice bounds how long a build is held up on a server with a long deadlock_timeout.
const maxSlice = 2 * time.Second

// timeouts are a session's settings for waits.
type timeouts struct {
	deadlock time.Duration
	// limit is the lesser of lock_timeout and statement_timeout, or 0, and setting is its name.
	limit   time.Duration
	setting string
}

func (a advisory) timeouts(ctx context.Context) (timeouts, error) {
	const query = `SELECT current_setting('deadlock_timeout')::interval, current_setting('lock_timeout')::interval,
		current_setting('statement_timeout')::interval`
	t := timeouts{setting: "lock_timeout"}
	var statement time.Duration
	err := a.ask(ctx, query, &t.deadlock, &t.limit, &statement)
	if statement > 0 && (t.limit == 0 || statement < t.limit) {
		t.limit, t.setting = statement, "statement_timeout"
	}
	return t, err
}

// waitInSlices waits for a connection's lock. The server's time-outs and its search for
// deadlocks end the wait as they would end a single statement.
func (a advisory) waitInSlices(ctx context.Context) error {
	start := time.Now()
	t, err := a.timeouts(ctx)
	for seen := (sight{}); !seen.held; {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		// It varies so that two waiters do not always look at each other between their slices.
		slice := min(t.deadlock/2, maxSlice)
		slice -= rand.N(slice / 4)
		switch {
		case seen.behindReaders:
			slice = time.Hour // or the readers who queue behind it would pass it after each slice
		case seen.deadlocked:
			slice = 2 * t.deadlock // in which the server finds it, and chooses whose wait to end
		}
		if t.limit > 0 {
			slice = min(slice, t.limit-time.Since(start))
		}
		if slice <= 0 { // the server gives its own error
			return a.wait(ctx, "SET LOCAL "+t.setting+" = 1; SELECT "+a.call("pg_advisory_lock"))
		}
		if err = a.wait(ctx, a.slice(slice)); err == nil {
			seen, err = a.look(ctx)
		}
	}
	return err
}

// slice returns a statement that waits for at most d. It catches the time-out, which the
// server would log as an error.
func (a advisory) slice(d time.Duration) string {
	return fmt.Sprintf("DO $$BEGIN SET LOCAL lock_timeout = %d; PERFORM %s; EXCEPTION WHEN lock_not_available THEN END$$",
		d.Milliseconds()+1, a.call("pg_advisory_lock"))
}

// sight is what a waiter sees after a slice.
type sight struct {
	// held says that it has the lock, as it can even after a time-out.
	held bool
	// deadlocked says that a holder waits, directly or not, for another of its locks.
	deadlocked bool
	// behindReaders says that it is the only writer, and that no reader is building an index.
	behindReaders bool
}

func (a advisory) look(ctx context.Context) (seen sight, _ error) {
	const query = `
		WITH RECURSIVE advisory AS (
			SELECT pid, mode, granted, (classid::bigint, objid::bigint, objsubid) = (%d, %d, %d) AS wanted
			FROM pg_catalog.pg_locks WHERE locktype = 'advisory'
				AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
		), blockers(pid) AS (
			SELECT pid FROM advisory WHERE wanted AND granted AND pid <> pg_backend_pid()
				AND EXISTS (SELECT FROM advisory WHERE pid = pg_backend_pid())
			UNION SELECT unnest(pg_blocking_pids(pid)) FROM blockers
		)
		SELECT EXISTS (SELECT FROM advisory WHERE wanted AND pid = pg_backend_pid() AND mode = '%[4]s'),
			pg_backend_pid() IN (SELECT pid FROM blockers),
			(SELECT coalesce(bool_and(mode = 'ShareLock' AND mode <> '%[4]s'
				AND pid NOT IN (SELECT pid FROM pg_catalog.pg_stat_progress_create_index)), false)
			FROM advisory WHERE wanted)`
	kind, mode := 1, "ExclusiveLock"
	if a.key.pair {
		kind = 2
	}
	if a.mode != "" {
		mode = "ShareLock"
	}
	sql := fmt.Sprintf(query, uint32(a.key.bits>>32), uint32(a.key.bits), kind, mode)
	err := a.ask(ctx, sql, &seen.held, &seen.deadlocked, &seen.behindReaders)
	return seen, err
}
