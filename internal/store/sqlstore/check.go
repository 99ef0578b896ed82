package sqlstore

import (
	"cmp"
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Check implements [store.Store].
func (s *Store) Check(ctx context.Context) ([]store.Finding, error) {
	settings, err := s.read(ctx, s.sql.Settings())
	if err != nil {
		return nil, err
	}
	findings := append(s.sql.Examine(settings), s.checkTables(ctx), s.checkNotifications(ctx))
	for i := range findings {
		findings[i].Node = s.sql.Name()
	}
	return findings, nil
}

func (s *Store) checkTables(ctx context.Context) store.Finding {
	rows, err := s.read(ctx, selectVersion(s.sql))
	version := versionIn(rows)
	if err = cmp.Or(err, checkSchema(version)); err != nil {
		return store.Finding{Topic: "schema", Danger: true, Detail: err.Error()}
	}
	return store.Finding{Topic: "schema", Detail: "the tables have version " + number(version)}
}

func (s *Store) checkNotifications(ctx context.Context) store.Finding {
	const topic = "notifications"
	if _, ok := s.sql.Database.(Notifier); !ok {
		return store.Finding{Topic: topic, Detail: "this database or driver has none, so clients poll"}
	}
	s.begin()
	for start := time.Now(); !s.inbox.Hearing(); time.Sleep(retryGap) {
		if ctx.Err() != nil || time.Since(start) > 2*echoTimeout {
			return store.Finding{Topic: topic, Danger: true, Detail: "none arrives, as behind a pooler in transaction mode, so clients poll and hand-offs are slower"}
		}
	}
	return store.Finding{Topic: topic, Detail: "a test notification arrived"}
}

// Verdict returns a finding that says bad if there is a danger, and else good.
func Verdict(topic string, danger bool, good, bad string) store.Finding {
	if danger {
		good = bad
	}
	return store.Finding{Topic: topic, Danger: danger, Detail: good}
}
