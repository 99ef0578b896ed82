package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/bounded"
)

const (
	// waitSlice is how long the server waits at a time. Cancelling a query would close its
	// connection, and free the other locks of that.
	waitSlice = 250 * time.Millisecond
	// hungTimeout is how long after its context's end a query is given up, with its connection.
	hungTimeout = 2 * time.Second
	// wrongLockName is the number of MySQL's error for a name that it does not take.
	wrongLockName = 3057
)

// LockConn waits for a lock, which lasts until [UnlockConn] or the connection's end. Unlock it
// before conn goes back to its pool. Waiters are served in no order. If ctx ends first, it
// returns the context's error within a second, and conn goes on without the lock.
func LockConn(ctx context.Context, conn *sql.Conn, key Key) error {
	// MySQL rounds a time-out to whole seconds, so a wait that ends early is lengthened.
	for slice := waitSlice; ; {
		start := time.Now()
		if err := getLock(ctx, conn, key, slice); !errors.Is(err, core.ErrBusy) {
			return err
		}
		if time.Since(start) < slice/2 {
			slice = time.Second
		}
	}
}

// TryLockConn is [LockConn] that fails with [core.ErrBusy] rather than wait.
func TryLockConn(ctx context.Context, conn *sql.Conn, key Key) error {
	return getLock(ctx, conn, key, 0)
}

// UnlockConn undoes one LockConn, even if ctx has ended. It fails with [core.ErrLost] if conn
// does not hold that lock.
func UnlockConn(ctx context.Context, conn *sql.Conn, key Key) error {
	if freed, err := call(ctx, conn, key, "RELEASE_LOCK(?)"); err != nil || freed.V == 1 {
		return err
	}
	return fmt.Errorf("%w: the connection does not hold the lock %q", core.ErrLost, key)
}

func getLock(ctx context.Context, conn *sql.Conn, key Key, wait time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	switch got, err := call(ctx, conn, key, fmt.Sprintf("GET_LOCK(?, %g)", wait.Seconds())); {
	case err != nil || got.V == 1:
		return err
	case !got.Valid:
		return fmt.Errorf("qlock: the server ended the wait for the lock %q", key)
	default:
		return fmt.Errorf("%w: the lock %q is held by another session", core.ErrBusy, key)
	}
}

func call(ctx context.Context, conn *sql.Conn, key Key, function string) (result sql.Null[int], _ error) {
	if n := utf8.RuneCountInString(key.name); n < 1 || n > maxName {
		return result, fmt.Errorf("%w: an exact name has 1 to %d characters, and this one has %d", core.ErrInvalid, maxName, n)
	}
	patient, cancel := bounded.Outlast(ctx, hungTimeout)
	defer cancel()
	err := conn.QueryRowContext(patient, "SELECT "+function, key.name).Scan(&result)
	if key.fallback != "" && errorNumber(err) == wrongLockName {
		err = conn.QueryRowContext(patient, "SELECT "+function, key.fallback).Scan(&result)
	}
	return result, err
}
