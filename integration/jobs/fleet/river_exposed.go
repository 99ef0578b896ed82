package fleet

import (
	"context"
	"strconv"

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
func OnPostgres(
	ctx context.Context, url string, format Format, beforeCommit func(job Job, id int64) error,
) (Exposed, error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	r, err := openRiver(riverpgxv5.New(pool), format, pool.Close)
	if beforeCommit != nil {
		r.insertMany = func(
			client *river.Client[pgx.Tx], ctx context.Context, params []river.InsertManyParams,
		) (results insertResults, err error) {
			err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if results, err = client.InsertManyTx(ctx, tx, params); err != nil {
					return err
				}
				return beforeCommit(r.jobOf(results[0].Job), results[0].Job.ID)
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

func (s pgxSystem) Running(ctx context.Context) ([]Run, error) {
	rows, _ := s.pool.Query(ctx, `SELECT queue, id::text, attempted_by[cardinality(attempted_by)]
		FROM river_job WHERE state = 'running'`) // the rows have the error too
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Run])
}

func (s pgxSystem) Rescue(ctx context.Context, runs []Run) (int, error) {
	var ids []string
	for _, run := range runs {
		ids = append(ids, run.ID)
	}
	tag, err := s.pool.Exec(ctx, `UPDATE river_job SET
			state = CASE WHEN metadata ? 'cancel_attempted_at' THEN 'cancelled'
				WHEN attempt >= max_attempts THEN 'discarded' ELSE 'available' END::river_job_state,
			finalized_at = CASE WHEN metadata ? 'cancel_attempted_at' OR attempt >= max_attempts THEN now() END,
			errors = array_append(errors, jsonb_build_object('at', now(), 'attempt', attempt, 'error', $2::text))
		WHERE state = 'running' AND id::text = ANY ($1)`, ids, rescued)
	return int(tag.RowsAffected()), err
}

func (s pgxSystem) Backlog(ctx context.Context, queues []string, all bool) (int, error) {
	names, err := s.names(ctx, `queue = ANY ($1) AND finalized_at IS NULL
		AND (state <> 'running' OR metadata ? 'qlock_order' OR $2)`, queues, all)
	return len(names), err
}

func (s pgxSystem) Leftovers(ctx context.Context) ([]string, error) {
	return s.names(ctx, `metadata ? 'qlock_order'`)
}

func (s pgxSystem) Crashed(ctx context.Context) ([]string, error) {
	return s.names(ctx, `state = 'discarded' AND errors[cardinality(errors)] ->> 'error' IN ($1, $2)`,
		rescued, workerGone)
}

// names needs the format [JSON].
func (s pgxSystem) names(ctx context.Context, where string, args ...any) ([]string, error) {
	rows, _ := s.pool.Query(ctx, `SELECT args ->> 'name' FROM river_job WHERE `+where, args...)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
