package fleet

import (
	"context"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
)

// rescued is the error that Rescue records.
const rescued = "rescued"

type pgxSystem struct {
	*riverSystem[pgx.Tx]

	pool *pgxpool.Pool
}

// OnPostgres returns River in a database that [Backend.Start] has made. If beforeCommit is not nil,
// it is called with the first new id inside each insert's transaction, which its error rolls back.
func OnPostgres(ctx context.Context, url string, beforeCommit func(job Job, id int64) error) (Exposed, error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	r, err := openRiver(riverpgxv5.New(pool), pool.Close)
	if beforeCommit != nil {
		r.insertMany = func(
			client *river.Client[pgx.Tx], ctx context.Context, params []river.InsertManyParams,
		) (results insertResults, err error) {
			err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if results, err = client.InsertManyTx(ctx, tx, params); err != nil {
					return err
				}
				return beforeCommit(decode(results[0].Job.EncodedArgs), results[0].Job.ID)
			})
			return results, err
		}
	}
	return pgxSystem{r, pool}, err
}

func (s pgxSystem) Learn(job Job, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids[job.Name], _ = strconv.ParseInt(id, 10, 64) // ID made it
}

func (s pgxSystem) Rescue(tb testing.TB, which Orphans) int {
	tag, err := s.pool.Exec(tb.Context(), `UPDATE river_job SET
			state = CASE WHEN metadata ? 'cancel_attempted_at' THEN 'cancelled'
				WHEN attempt >= max_attempts THEN 'discarded' ELSE 'available' END::river_job_state,
			finalized_at = CASE WHEN metadata ? 'cancel_attempted_at' OR attempt >= max_attempts THEN now() END,
			errors = array_append(errors, jsonb_build_object('at', now(), 'attempt', attempt, 'error', $2::text))
		WHERE state = 'running' AND coalesce(attempted_by[cardinality(attempted_by)] = ANY ($1), true)`,
		which.Servers, rescued)
	check(tb, err)
	return int(tag.RowsAffected())
}

func (s pgxSystem) Backlog(tb testing.TB, queues []string, all bool) int {
	return len(s.names(tb, `queue = ANY ($1) AND finalized_at IS NULL
		AND (state <> 'running' OR metadata ? 'qlock_order' OR $2)`, queues, all))
}

func (s pgxSystem) Leftovers(tb testing.TB) []string { return s.names(tb, `metadata ? 'qlock_order'`) }

func (s pgxSystem) Crashed(tb testing.TB) []string {
	const where = `state = 'discarded' AND errors[cardinality(errors)] ->> 'error' IN ($1, $2)`
	return s.names(tb, where, rescued, workerGone)
}

func (s pgxSystem) names(tb testing.TB, where string, args ...any) []string {
	rows, _ := s.pool.Query(tb.Context(), `SELECT args ->> 'name' FROM river_job WHERE `+where, args...)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string]) // the rows have the query's error too
	check(tb, err)
	return names
}
