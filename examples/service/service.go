package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/riverqueue/river"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/examples/internal/tempdb"
	httplock "github.com/queuedlock/qlock/middleware/http"
	"github.com/queuedlock/qlock/middleware/idempotency"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

var tables = []string{
	`CREATE TABLE payments (id text PRIMARY KEY, account text NOT NULL, cents integer NOT NULL)`,
	`CREATE TABLE statements (payment text PRIMARY KEY, account text NOT NULL, total integer NOT NULL)`,
}

// service takes payments, and writes each account's statement in the background.
type service[TTx any] struct {
	db         *tempdb.DB[TTx]
	locks      *core.Client
	jobs       *river.Client[TTx]
	statements *dedupe.Cache[[]int]
	// confirm stands for a call to a payment provider, which can fail.
	confirm func(id string, cents int) error
}

// statementJob adds a payment to its account's statement.
type statementJob struct {
	Account string `json:"account"`
	Payment string `json:"payment"`
	Cents   int    `json:"cents"`
}

func (statementJob) Kind() string { return "statement" }

func newService[TTx any](ctx context.Context, db *tempdb.DB[TTx], locks *core.Client, confirm func(string, int) error) (*service[TTx], error) {
	for _, table := range tables {
		if _, err := db.SQL.ExecContext(ctx, table); err != nil {
			return nil, err
		}
	}
	s := &service[TTx]{db: db, locks: locks, statements: dedupe.Open[[]int](locks, db.Backend, "statements"), confirm: confirm}

	// An account's jobs run one at a time, in the order of its payments.
	ordered := riverlock.New(locks, db.River, riverlock.ArgsField("statement:", "account"), riverlock.WithPolicy(core.PolicyOrdered))
	if err := ordered.CreateOrderIndexes(ctx); err != nil {
		return nil, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(s.extendStatement))
	var err error
	s.jobs, err = river.NewClient(db.River, ordered.Configure(&river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4}},
		Workers: workers,
		Logger:  tempdb.Logger,
	}))
	return s, err
}

func (s *service[TTx]) routes() http.Handler {
	oneAtATime := httplock.New(s.locks, httplock.Prefix("account:", account))
	once := idempotency.Open(s.locks, s.db.Backend, account, idempotency.WithTransaction())
	mux := http.NewServeMux()
	mux.Handle("POST /payments", oneAtATime(once(http.HandlerFunc(s.pay))))
	mux.HandleFunc("GET /statement", s.showStatement)
	return mux
}

// account stands for what a real service's authentication leaves in the request.
func account(r *http.Request) (string, error) {
	if user, _, ok := r.BasicAuth(); ok {
		return user, nil
	}
	return "", errors.New("not signed in")
}

// pay writes the payment and its job in the request's transaction. So those two and the reply
// exist together, or not at all.
func (s *service[TTx]) pay(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	job := statementJob{Payment: idempotency.ID(ctx)}
	job.Account, _ = account(r) // the guard has refused a request without one
	if err := json.NewDecoder(r.Body).Decode(&job.Cents); err != nil || job.Cents <= 0 {
		http.Error(w, "the body must be a positive number of cents", http.StatusBadRequest)
		return
	}
	tx, _ := idempotency.Tx[TTx](ctx)
	err := s.db.ExecTx(ctx, tx, `INSERT INTO payments VALUES ($1, $2, $3)`, job.Payment, job.Account, job.Cents)
	if err == nil {
		_, err = s.jobs.InsertTx(ctx, tx, job, nil)
	}
	if err == nil {
		err = s.confirm(job.Payment, job.Cents)
	}
	if err != nil {
		http.Error(w, "the payment was not made", http.StatusBadGateway) // which rolls back
		return
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, "paid ", job.Cents)
}

// extendStatement adds a line with the running total, which is right only in order. A job can run
// twice after a crash, so it does nothing if its line is there.
func (s *service[TTx]) extendStatement(ctx context.Context, job *river.Job[statementJob]) error {
	_, err := s.db.SQL.ExecContext(ctx, `
		INSERT INTO statements SELECT $1, $2, coalesce(max(total), 0) + $3 FROM statements WHERE account = $2
		ON CONFLICT DO NOTHING`, job.Args.Payment, job.Args.Account, job.Args.Cents)
	if err != nil {
		return err
	}
	return s.statements.Delete(ctx, job.Args.Account)
}

func (s *service[TTx]) showStatement(w http.ResponseWriter, r *http.Request) {
	who, err := account(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	totals, err := s.statements.Get(r.Context(), who, func(ctx context.Context) ([]int, error) { return s.loadStatement(ctx, who) })
	if err != nil {
		http.Error(w, "the statement cannot be read", http.StatusInternalServerError)
		return
	}
	fmt.Fprint(w, totals)
}

func (s *service[TTx]) loadStatement(ctx context.Context, account string) (totals []int, _ error) {
	rows, err := s.db.SQL.QueryContext(ctx, `SELECT total FROM statements WHERE account = $1 ORDER BY total`, account)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var total int
		if err := rows.Scan(&total); err != nil {
			return nil, err
		}
		totals = append(totals, total)
	}
	return totals, rows.Err()
}
