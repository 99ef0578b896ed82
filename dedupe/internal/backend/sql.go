package backend

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/calls"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// A transaction has at most so many changes, and beyond its first at most so many bytes. That
// keeps it far shorter than the timeout, and its statements within what a server takes.
const batchChanges, batchBytes = 128, 1 << 20

// maxGathered bounds how many callers depend on one statement, and how large its result is.
const maxGathered = 32

// onSQL keeps entries in a SQL table, with an entry's header as the head of its value.
type onSQL struct {
	*server
	table *sqlstore.Table
	reads *calls.Serial[Found]
	down  atomic.Bool
	// notices starts the key of each notice of a change.
	notices string

	mu   sync.Mutex
	open *gathering // which further reads may join, or nil
}

// NewSQL returns a backend on a SQL database. It does no I/O.
func NewSQL(db core.Backend, config Config) (Backend, error) {
	table, err := sqlstore.OpenTable(db, sqlstore.TableConfig{Name: sqlstore.Cache, Timeout: config.Timeout, Done: config.Closed})
	if err != nil {
		return nil, err
	}
	return &onSQL{server: newServer("the database", config), table: table, reads: calls.NewSerial[Found](), notices: noticesOf(config.Channel)}, nil
}

func (s *onSQL) Read(ctx context.Context, keys ...string) []Found {
	if s.down.Load() {
		return failed(len(keys), bounded.ErrDropped)
	}
	if len(keys) > 1 {
		values, err := s.table.Read(ctx, keys...)
		return s.decodeAll(keys, values, err)
	}
	if value, ok := s.table.TryRead(ctx, keys[0]); ok {
		return []Found{s.decode(keys[0], value)}
	}
	shared := s.reads.Join(keys[0], func(finish func(Found)) { s.gather(ctx, keys[0], finish) })
	return []Found{shared.Await(ctx, Found{Err: context.Canceled})}
}

// gathering is the reads of single keys that wait for one connection, and will share a statement.
type gathering struct {
	keys     []string
	finishes []func(Found)
}

// gather reads key together with others that come while no connection is free.
func (s *onSQL) gather(ctx context.Context, key string, finish func(Found)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil || len(s.open.keys) == maxGathered {
		s.open = new(gathering)
		go s.readGathering(context.WithoutCancel(ctx), s.open)
	}
	s.open.keys, s.open.finishes = append(s.open.keys, key), append(s.open.finishes, finish)
}

func (s *onSQL) readGathering(ctx context.Context, g *gathering) {
	closeGathering := func() []string {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.open == g {
			s.open = nil
		}
		return g.keys
	}
	values, err := s.table.ReadGathered(ctx, closeGathering)
	for i, found := range s.decodeAll(closeGathering(), values, err) {
		g.finishes[i](found)
	}
}

func (s *onSQL) decodeAll(keys []string, values []sqlstore.Value, err error) []Found {
	if s.observe(err); err != nil {
		return failed(len(keys), err)
	}
	all := make([]Found, len(keys))
	for i, key := range keys {
		all[i] = s.decode(key, values[i])
	}
	return all
}

func (s *onSQL) Swap(ctx context.Context, once bool, changes ...Change) (all []Found) {
	for len(changes) > 0 {
		batch := nextBatch(changes)
		changes = changes[len(batch):]
		values, err := s.table.Swap(ctx, once, batch...)
		s.observe(err)
		switch {
		case errors.Is(err, sqlstore.ErrUnsure):
			all = append(all, failed(len(batch), ErrUnsure)...)
		case isSQLOutage(err): // the other batches would each wait out the timeout
			return append(all, failed(len(batch)+len(changes), err)...)
		case err != nil:
			all = append(all, failed(len(batch), err)...)
		}
		for i, value := range values {
			all = append(all, s.decode(batch[i].Key, value))
		}
	}
	return all
}

func nextBatch(changes []Change) (batch []sqlstore.Swap) {
	size := 0
	for _, ch := range changes[:min(len(changes), batchChanges)] {
		if size += len(ch.To.Body); size > batchBytes && len(batch) > 0 {
			break
		}
		batch = append(batch, sqlstore.Swap{Put: put(ch.Key, ch.To, ch.TTL), From: []string{ch.From}, KeepBody: ch.KeepBody})
	}
	return batch
}

func put(key string, e entry.Entry, ttl time.Duration) sqlstore.Put {
	return sqlstore.Put{Key: key, Value: sqlstore.Value{Head: e.Header(), Body: e.Body}, Life: ttl}
}

func (s *onSQL) Note(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error {
	_, err := s.table.Put(ctx, put(key, e, ttl))
	if s.observe(err); isSQLOutage(err) {
		return err
	}
	return nil
}

func (s *onSQL) Replace(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error {
	if !e.Answers() {
		ttl = 0
	}
	err := s.putWithNotice(ctx, put(key, e, ttl))
	s.observe(err)
	return err
}

// decode turns whatever is wrong with the entry itself into a miss.
func (s *onSQL) decode(key string, value sqlstore.Value) Found {
	e, err := entry.Decode([]byte(value.Head))
	if e.Stored, e.Body = value.Head, value.Body; err != nil {
		s.Undecodable(key, err)
	}
	return Found{Entry: e}
}

func failed(n int, err error) []Found { return slices.Repeat([]Found{{Err: err}}, n) }

// observe notes if the database refuses a call or does not answer.
func (s *onSQL) observe(err error) {
	switch {
	case store.IsLastingRefusal(err):
		s.logRefusal("its tables, privileges and limits", err)
	case isSQLOutage(err) && !errors.Is(err, bounded.ErrDropped): // by now a drop may be old news
		s.markDown(&s.down, err, func() bool {
			_, err := s.table.Read(context.Background(), s.notices)
			return !isSQLOutage(err)
		})
	}
}

func isSQLOutage(err error) bool {
	return errors.Is(err, core.ErrUnavailable) && !errors.Is(err, core.ErrRefused) && !errors.Is(err, bounded.ErrIsolated)
}
