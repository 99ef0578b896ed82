// Command fencing shows PostgreSQL refusing a write from a holder that lost its
// lock without noticing. It uses a temporary table, and leaves nothing behind.
//
//	go run ./examples/fencing -postgres URL [-redis URL]
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
)

var errStale = errors.New("a newer holder has written since")

// setBalance writes only if no later holder of the lock has. The check and the
// write are one statement, so nothing can come between them.
func setBalance(ctx context.Context, db *pgx.Conn, lease *core.Lease, balance int) error {
	tag, err := db.Exec(ctx,
		`UPDATE accounts SET balance = $1, token = $2 WHERE id = 7 AND token <= $2`,
		balance, lease.Token())
	if err == nil && tag.RowsAffected() == 0 {
		return errStale
	}
	return err
}

func main() {
	postgresURL := flag.String("postgres", "", "`URL` of a PostgreSQL database (required)")
	demo.Main(func(ctx context.Context, out io.Writer, rdb *redis.Client) error {
		return run(ctx, out, rdb, *postgresURL)
	})
}

func run(ctx context.Context, out io.Writer, rdb *redis.Client, postgresURL string) error {
	if postgresURL == "" {
		return errors.New("name a database, as in: -postgres postgres://user@localhost/db")
	}
	db, err := pgx.Connect(ctx, postgresURL)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	if _, err := db.Exec(ctx, `CREATE TEMPORARY TABLE accounts AS SELECT 7 AS id, 0 AS balance, 0::bigint AS token`); err != nil {
		return err
	}
	locks, err := core.New(rdb, core.WithPrefix("qlock-example-"+rand.Text()[:8]))
	if err != nil {
		return err
	}
	defer locks.Close()

	stale, err := locks.Acquire(ctx, "account:7", core.WithTTL(time.Second))
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "A holds the lock with token", stale.Token(), "and stalls past its TTL")

	fresh, err := locks.Acquire(ctx, "account:7")
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "B holds the lock with token", fresh.Token(), "and writes 100")
	if err := errors.Join(setBalance(ctx, db, fresh, 100), fresh.Release(ctx)); err != nil {
		return err
	}

	refusal := setBalance(ctx, db, stale, 999)
	fmt.Fprintln(out, "A wakes up and writes 999:", refusal)
	var balance int
	if err := db.QueryRow(ctx, `SELECT balance FROM accounts`).Scan(&balance); err != nil {
		return err
	}
	if !errors.Is(refusal, errStale) || balance != 100 {
		return fmt.Errorf("the stale write was not refused: the balance is %d", balance)
	}
	fmt.Fprintln(out, "OK: the balance is still", balance)
	return nil
}
