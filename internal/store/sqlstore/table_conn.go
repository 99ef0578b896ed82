package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/store"
)

// A table's calls wait for the application's pool, as the application's own do. But the callers
// may be the very ones who keep that pool full, each from inside a transaction. So one call at a
// time goes through a spare connection, and they all get on.

// access says what a call does.
type access int

const (
	reading access = iota
	writing
	writingOnce
)

// exchange is what a call does with its connection. It may be repeated after a failure.
type exchange[T any] func(context.Context, Conn, route) (T, error)

// do queues a call, and waits for it. The call goes on if ctx ends.
func do[T any](ctx context.Context, t *Table, how access, f exchange[T]) (none T, _ error) {
	t.startUpkeep()
	run := func(ctx context.Context) (value any, _ error) {
		try := func(via route) error {
			return t.try(ctx, how, via, func(conn Conn) (err error) {
				value, err = f(ctx, conn, via)
				return err
			})
		}
		err := WhileContended(ctx, t.sql, func() error { return reconnecting(ctx, t.sql, usual, try) })
		return value, t.explain(err)
	}
	// Writes go first, so that loads and requests finish faster than new ones begin.
	switch value, err := t.runner.Do(ctx, &bounded.Task[any]{Values: ctx, Run: run, Urgent: how != reading}); {
	case err == nil:
		return value.(T), nil //nolint:forcetypeassert // it is from f
	case errors.Is(err, ctx.Err()), errors.Is(err, store.ErrRefused), errors.Is(err, store.ErrUnavailable):
		return none, err
	case t.HasOneWriter(): // which has kept the call waiting: there is no server that could be down
		return none, explainAs(t.sql, Exhaustion, err)
	default: // it is the runner's
		return none, fmt.Errorf("%w: %s: %w", store.ErrUnavailable, t.sql.Name(), err)
	}
}

func (t *Table) explain(err error) error {
	if err == nil {
		return nil
	}
	return explainAs(t.sql, classify(t.sql, err), err)
}

func (t *Table) try(ctx context.Context, how access, via route, f func(Conn) error) error {
	conn, err := t.connect(ctx, how, via)
	if err != nil {
		return err
	}
	if err = f(conn); err == nil {
		conn.Close(false)
		return nil
	}
	if classify(t.sql, err) == Contention {
		t.runner.NoteAnswer()
	}
	conn.Close(isConnectionsFault(t.sql, err) || how != reading && !rollBack(ctx, t.sql, conn))
	if how == writingOnce && classify(t.sql, err) == Disconnection {
		return ErrUnsure
	}
	return err
}

// connect returns a connection of the pool or the spare one, whichever comes free first.
func (t *Table) connect(ctx context.Context, how access, via route) (Conn, error) {
	switch {
	case via == fresh:
		conn, err := t.sql.Dial(ctx)
		if err != nil && classify(t.sql, err) == Exhaustion {
			return t.sql.Connect(ctx)
		}
		return conn, err
	case how != reading && isOnlyWriter(t.sql.Database):
		return t.sql.Connect(ctx)
	}
	forPool, stop := context.WithCancel(ctx)
	defer stop()
	taken := make(chan Conn, 1)
	racer := time.AfterFunc(poolWait, func() {
		defer close(taken)
		if spare, ok := t.awaitSpare(forPool, how); ok {
			taken <- spare
			stop()
		}
	})
	conn, err := t.sql.Connect(forPool)
	if stop(); racer.Stop() {
		return conn, err
	}
	spare, ok := <-taken
	if ok && err != nil {
		return t.openSpare(ctx, spare)
	} else if ok {
		t.spare <- spare
	}
	return conn, err
}

// awaitSpare takes the spare connection once the pool is of no use, unless ctx ends first. An
// embedded database has one writer, and reads need not wait for that.
func (t *Table) awaitSpare(ctx context.Context, how access) (_ Conn, taken bool) {
	for (!t.HasOneWriter() || how != reading) && !t.sql.IsPoolFull() {
		if !background.Sleep(ctx, poolWait) {
			return nil, false
		}
	}
	select {
	case spare := <-t.spare:
		return spare, true
	case <-ctx.Done():
		return nil, false
	}
}

// openSpare takes what t.spare had. If the server allows no further connection, it waits for the
// pool after all.
func (t *Table) openSpare(ctx context.Context, spare Conn) (_ Conn, err error) {
	if spare == nil {
		spare, err = t.sql.Dial(ctx)
	}
	if err == nil {
		return tableSpare{spare, t}, nil
	}
	defer func() { t.spare <- nil }() // only then, so that the other calls do not all dial in vain
	if classify(t.sql, err) == Exhaustion {
		return t.sql.Connect(ctx)
	}
	return nil, err
}

// tableSpare is the spare connection while it is in use.
type tableSpare struct {
	Conn
	table *Table
}

func (c tableSpare) Close(discard bool) {
	if discard || background.IsClosed(c.table.config.Done) { // nobody would close it later
		c.Conn.Close(true)
		c.Conn = nil
	}
	c.table.spare <- c.Conn
}

// closeSpare is done often, because the pool's own limits on a connection's age do not reach it.
func (t *Table) closeSpare() {
	if spare := <-t.spare; spare != nil {
		spare.Close(true)
	}
	t.spare <- nil
}
