package core

import (
	"errors"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// Backend is a SQL database that holds locks, idempotent replies or a cache. The packages
// store/postgres, store/mysql and store/sqlite make one, and no other package can.
type Backend interface{ sqlstore.Opener }

// Open returns a client for the locks in a SQL database, whose tables the store package's
// Migrate creates. It does no I/O. [WithReplicas] and [WithQuarantine] are for Redis alone,
// and get [ErrInvalid].
func Open(backend Backend, opts ...ClientOption) (*Client, error) {
	return newClient(opts, func(cfg *config, id string, listener store.Listener) (store.Store, error) {
		switch {
		case backend == nil:
			return nil, errors.New("the backend is nil")
		case cfg.replicas > 0:
			return nil, errors.New("WithReplicas does not apply to a SQL store: use the database's synchronous replication")
		case cfg.quarantine == store.StrictQuarantine:
			return nil, errors.New("WithQuarantine does not apply to a SQL store, which keeps its locks through a restart")
		}
		return sqlstore.Open(backend, sqlstore.Config{Prefix: cfg.prefix, Client: id, Logger: cfg.logger, Dispatch: cfg.dispatch(listener)})
	})
}
