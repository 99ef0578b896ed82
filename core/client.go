package core

import (
	"sync"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/ordering"
	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/memstore"
	"github.com/queuedlock/qlock/internal/store/redisstore"
)

// Client takes, watches and manages locks. It is safe for concurrent use, and
// one per process is enough.
type Client struct {
	config   config
	identity Identity
	about    string // the identity, encoded
	session  *session.Session
	handler  *handler
	router   *parking.Router
	signals  ordering.Signals
	ordered  sync.Map // the jobdriver.Sequencer of each *Parker that has one
}

// New returns a client for the locks in rdb, which may reach one server, a
// Sentinel group or a cluster. It does no I/O.
func New(rdb redis.UniversalClient, opts ...ClientOption) (*Client, error) {
	return newClient(opts, func(cfg *config, id string, listener store.Listener) (store.Store, error) {
		return redisstore.New(rdb, redisstore.Config{
			Prefix: cfg.prefix, Client: id, Logger: cfg.logger, Replicas: cfg.replicas, Quarantine: cfg.quarantine,
			Dispatch: cfg.dispatch(listener),
		})
	})
}

// NewInMemory returns a client whose locks live in that client alone, and
// follow the same rules as on Redis. It panics if an option is invalid.
func NewInMemory(opts ...ClientOption) *Client {
	c, err := newClient(opts, func(_ *config, id string, listener store.Listener) (store.Store, error) {
		return memstore.New(nil).Open(id, listener), nil
	})
	if err != nil {
		panic(err)
	}
	return c
}

// newClient returns a client on the store that open returns for the client's id.
func newClient(opts []ClientOption, open func(*config, string, store.Listener) (store.Store, error)) (*Client, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{config: cfg, identity: newIdentity(cfg.label)}
	c.about = c.identity.encode()
	c.handler = newHandler(c)
	id := c.identity.ID
	c.session, err = session.New(session.Config{Client: id, Liveness: cfg.liveness, MaxWaiters: cfg.waiterLimit, Handler: c.handler},
		func(l store.Listener) (store.Store, error) { return open(&c.config, id, l) })
	if err != nil {
		return nil, invalid("%v", err)
	}
	c.router = parking.NewRouter(c.session, c.handler)
	return c, nil
}

// Close ends every wait, cancels every lease's context with [ErrClosed], and
// stops all background work. It frees no lock, since work may still be running
// under it: each is freed by its own Release, which keeps working, or after the
// liveness timeout. The Redis client or SQL pool stays open. Closing twice is harmless.
func (c *Client) Close() error {
	// An ordered job that has just ended still has its lease, which must not count as lost.
	for parker := range c.ordered.Range {
		parker.(*Parker).Close() //nolint:forcetypeassert // it has no other keys
	}
	c.session.Close()
	return nil
}

// Identity returns what listings show for this client.
func (c *Client) Identity() Identity { return c.identity }

// Logger returns the client's logger, for packages that build on the client.
// It is never nil.
func (c *Client) Logger() *zap.Logger { return c.config.logger }

// Prefix returns the prefix of the client's keys, for packages that keep keys
// of their own beside them. The client uses the prefix followed by ":l:",
// ":t:", ":o:", ":e:" and ":c:".
func (c *Client) Prefix() string { return c.config.prefix }

// Done returns a channel that Close closes, so that packages that build on the
// client can end their background work with it.
func (c *Client) Done() <-chan struct{} { return c.session.Context().Done() }

func (c *config) dispatch(listener store.Listener) dispatch.Config {
	return dispatch.Config{Timeout: c.breaker.Timeout, Failures: c.breaker.Failures, Cooldown: c.breaker.Cooldown, Liveness: c.liveness, Listener: listener}
}
