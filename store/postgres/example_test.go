package postgres_test

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/store/postgres"
)

func chargeOnce(ctx context.Context, pool *pgxpool.Pool, charge func(context.Context) error) error {
	if err := postgres.Migrate(ctx, pool); err != nil {
		return err
	}
	locks, err := core.Open(postgres.New(pool))
	if err != nil {
		return err
	}
	defer locks.Close()

	return locks.Do(ctx, "account:7", charge)
}

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://app@localhost/app")
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	if err := chargeOnce(ctx, pool, func(context.Context) error { return nil }); err != nil {
		panic(err)
	}
}

func ExampleLockTx() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://app@localhost/app")
	if err != nil {
		panic(err)
	}
	defer pool.Close()

	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if err := postgres.LockTx(ctx, tx, postgres.NameKey("account:7")); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "UPDATE accounts SET balance = balance - 5 WHERE id = 7")
		return err
	})
	if err != nil {
		panic(err)
	}
}
