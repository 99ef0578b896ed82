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
	return WhileContended(ctx, s.sql, func() error {
		return s.use(ctx, usual, func(conn Conn) error { return conn.Run(ctx, statements) })
	})
}

// read runs a query outside a transaction, for a caller who waits. The error is the store's, or
// that of ctx.
func (s *Store) read(ctx context.Context, query string) (rows []Row, _ error) {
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
			rows = nil // an earlier try may have failed half way
			return conn.Run(limited, []Statement{queryInto(&rows, query)})
		})
	}
	err := WhileContended(limited, s.sql, func() error { return reconnecting(limited, s.sql, usual, try) })
	if err == nil {
		return rows, nil
	}
	err = s.explain(limited, err)
	return nil, cmp.Or(ctx.Err(), err)
}

// transact runs body in a transaction for background work, with those of the names that are free.
func (s *Store) transact(names []string, body func(*txn)) error {
	ctx, cancel := context.WithTimeout(s.life, s.config.Dispatch.Timeout)
	defer cancel()
	return WhileContended(ctx, s.sql, func() error { return s.newTxn(ctx, usual).do(names, 0, body) })
}

// WhileContended repeats try while another transaction is in its way, as any writer is in
// SQLite, or until ctx ends.
func WhileContended(ctx context.Context, db Database, try func() error) (err error) {
	for range (background.Backoff{Min: time.Millisecond, Max: retryGap, Growth: 1}).Tries(ctx) {
		if err = try(); err == nil || classify(db, err) != Contention {
			break
		}
	}
	return err
}
