package idempotency

import (
	"context"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// onSQL keeps each record in a row.
type onSQL struct{ table *sqlstore.Table }

func (s onSQL) peek(ctx context.Context, key string) (record, error) { return s.read(ctx, key) }

func (s onSQL) read(ctx context.Context, key string) (record, error) {
	return decodeValue(s.table.Read(ctx, key))
}

func (s onSQL) swap(ctx context.Context, key string, next record, life time.Duration, expected []string) (record, error) {
	return decodeValue(s.table.Swap(ctx, false, sqlstore.Swap{Put: putOf(key, next, life), From: expected}))
}

func putOf(key string, r record, life time.Duration) sqlstore.Put {
	return sqlstore.Put{Key: key, Value: sqlstore.Value{Head: r.head(), Body: r.body()}, Life: life}
}

func decodeValue(values []sqlstore.Value, err error) (record, error) {
	if err != nil {
		return record{}, fmt.Errorf("reach the record in the database: %w", err)
	}
	return decodeRecord(values[0].Head, values[0].Body)
}
