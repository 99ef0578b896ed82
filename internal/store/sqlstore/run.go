package sqlstore

import (
	"cmp"
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/background"
)

// run runs statements outside a transaction, for background work that is soon done again.
func (s *Store) run(ctx context.Context, statements ...Statement) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.Dispatch.Timeout)
	defer cancel()
	return whileContended(ctx, s.sql, func() error {
		return s.use(ctx, usual, func(conn Conn) error { return conn.Run(ctx, statements) })
	})
}

// read calls f outside a transaction, for a caller who waits. It may call f again after a
// failure. The error is the store's, or that of ctx.
func (s *Store) read(ctx context.Context, f func(context.Context, Conn) error) error {
	limited, cancel := s.limit(ctx)
	defer cancel()
	try := func(via route) error {
		return s.use(limited, via, func(conn Conn) error {
			var readOnly string
			ask := Statement{SQL: "SELECT " + s.sql.ReadOnly(), Scan: func(row Row) { readOnly = row[0] }}
			err := conn.Run(limited, []Statement{ask})
			if err = cmp.Or(err, checkWritable(readOnly, via)); err != nil {
				return err
			}
			return f(limited, conn)
		})
	}
	err := whileContended(limited, s.sql, func() error { return reconnecting(limited, s.sql, usual, try) })
	if err == nil {
		return nil
	}
	err = s.explain(limited, err)
	return cmp.Or(ctx.Err(), err)
}

// whileContended repeats try while another transaction is in its way, as any writer is in
// SQLite, or until ctx ends.
func whileContended(ctx context.Context, db Database, try func() error) (err error) {
	for range (background.Backoff{Min: time.Millisecond, Max: retryGap, Growth: 1}).Tries(ctx) {
		if err = try(); err == nil || classify(db, err) != Contention {
			break
		}
	}
	return err
}
