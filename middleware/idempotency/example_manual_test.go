package idempotency_test

import (
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/idempotency"
	"github.com/queuedlock/qlock/store/postgres"
)

func payments(locks *core.Client, pool *pgxpool.Pool, userID func(*http.Request) (string, error)) http.Handler {
	guard := idempotency.Open(locks, postgres.New(pool), userID, idempotency.WithTransaction())

	return guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		tx, _ := idempotency.Tx[pgx.Tx](ctx)
		if _, err := tx.Exec(ctx, "INSERT INTO charges (id, cents) VALUES ($1, 500)", idempotency.ID(ctx)); err != nil {
			http.Error(w, "not charged", http.StatusInternalServerError) // which rolls back
			return
		}
		w.WriteHeader(http.StatusCreated)
	}))
}

func ExampleOpen() {
	var (
		locks  *core.Client                        // from core.Open or core.New
		pool   *pgxpool.Pool                       // after postgres.Migrate
		userID func(*http.Request) (string, error) // from your authentication
	)
	http.Handle("POST /payments", payments(locks, pool, userID))
}
