package sqlstore

import (
	"context"
	"errors"
	"time"
)

// Statements go through the application's pool. But the application can keep every connection
// of that busy for longer than a lease lasts. A transaction that finds it so goes through a
// spare connection instead, which has the pool's settings and does not count against it.

const (
	// poolWait is how long a transaction waits for a full pool. It is about what a new
	// connection costs.
	poolWait = 10 * time.Millisecond
	// spareLife is how long a spare connection is reused. It is short because the pool's own
	// limits on a connection's age do not reach it.
	spareLife = 5 * time.Second
)

// errReadOnly is for a connection that a switchover may have left on the old primary. Such a
// server still answers reads, with what it knew then.
var errReadOnly = errors.New("the server is read-only")

// route says which connections a transaction may use.
type route int

const (
	// usual is the pool, or a spare connection.
	usual route = iota
	// urgent is usual for work that keeps or frees a lock.
	urgent
	// fresh is a new connection, after one that had ended or led to a read-only server. The
	// pool may have many more like that.
	fresh
)

func (s *Store) connect(ctx context.Context, via route) (Conn, error) {
	// A pool that has room may still hang on a dead connection, or fill up first.
	wait := min(s.config.Dispatch.Timeout/4, s.config.Dispatch.Liveness/8)
	switch {
	case via == fresh:
		return s.dial(ctx, 0)
	case isOnlyWriter(s.sql.Database):
		if via != urgent {
			return s.sql.Connect(ctx)
		}
	case s.sql.IsPoolFull():
		if conn := s.idleSpare(); conn != nil {
			return conn, nil
		}
		wait = poolWait
	}
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(wait, cancel).Stop()
	conn, err := s.sql.Connect(brief)
	if err == nil || brief.Err() == nil || ctx.Err() != nil {
		return conn, err
	}
	if conn := s.idleSpare(); conn != nil {
		return conn, nil
	}
	return s.dial(ctx, spareLife)
}

// isOnlyWriter reports whether the application may count on its one connection to keep
// writers apart. A spare one can then fail its transactions, and so is a last resort.
func isOnlyWriter(db Database) bool {
	return isEmbedded(db) && db.PoolSize() == 1
}

// dial returns a new spare connection, which is reused for so long. If the server allows
// none, it waits for the pool after all.
func (s *Store) dial(ctx context.Context, life time.Duration) (Conn, error) {
	conn, err := s.sql.Dial(ctx)
	switch {
	case err == nil:
		return &spare{conn, s, time.Now().Add(life)}, nil
	case classify(s.sql, err) == Exhaustion:
		return s.sql.Connect(ctx)
	default:
		return nil, err
	}
}

// idleSpare returns a spare connection that nobody uses, or nil.
func (s *Store) idleSpare() Conn {
	select {
	case conn := <-s.spares:
		return conn
	default:
		return nil
	}
}

// spare is a connection outside the pool.
type spare struct {
	Conn
	store   *Store
	expires time.Time
}

// Close offers the connection to other transactions for the rest of its life.
func (c *spare) Close(discard bool) {
	left := time.Until(c.expires)
	if discard || left <= 0 {
		c.Conn.Close(true)
		return
	}
	c.store.tasks.Go(func() {
		select {
		case c.store.spares <- c:
			return
		case <-time.After(left):
		case <-c.store.life.Done():
		}
		c.Conn.Close(true)
	})
}

// use calls f with a connection that is in no transaction.
func (s *Store) use(ctx context.Context, via route, f func(Conn) error) error {
	conn, err := s.connect(ctx, via)
	if err != nil {
		return err
	}
	if err = f(conn); err == nil {
		s.answers.Add(1)
	}
	conn.Close(err != nil && (ctx.Err() != nil || isConnectionsFault(s.sql, err)))
	return err
}

// isConnectionsFault reports whether another connection may do better than the one that gave err.
func isConnectionsFault(db Database, err error) bool {
	failure := classify(db, err)
	return failure == Disconnection || failure == Outage || failure == ReadOnly
}

// reconnecting calls try, and again with a fresh connection while its connection is at fault.
func reconnecting(ctx context.Context, db Database, via route, try func(route) error) error {
	const retries = 2
	for failures := 0; ; failures++ {
		err := try(via)
		if err == nil || ctx.Err() != nil || failures == retries || !isConnectionsFault(db, err) {
			return err
		}
		if via == fresh && classify(db, err) == ReadOnly {
			return err
		}
		via = fresh
	}
}

// checkWritable takes the value of [Database.ReadOnly]. A fresh connection leads to the
// right server, so there only a write fails, and a replica can still be read.
func checkWritable(readOnly string, via route) error {
	if via != fresh && readOnly != "0" {
		return errReadOnly
	}
	return nil
}
