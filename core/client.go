package core

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/joblookup"
	"github.com/queuedlock/qlock/internal/jobs/ordering"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/driver"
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
	router   *parking.Router
	orderers *ordering.Orderers
	finders  joblookup.Finders
	// misconfigured takes the warnings that every request could cause.
	misconfigured *zap.Logger
}

// New returns a client for the locks in rdb, which may reach one server, a
// Sentinel group or a cluster. It does no I/O.
func New(rdb redis.UniversalClient, opts ...ClientOption) (*Client, error) {
	return newClient(opts, func(cfg *config, id string, listener store.Listener) (store.Store, error) {
		cfg.AddFinder(joblookup.Optional(joblookup.Asynq{Redis: rdb}))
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
	c.misconfigured = logging.Misconfigured(cfg.logger, time.Minute)
	id, h := c.identity.ID, &handler{client: c}
	c.session, err = session.New(session.Config{Client: id, Liveness: cfg.liveness, MaxWaiters: cfg.waiterLimit, Handler: h},
		func(l store.Listener) (store.Store, error) { return open(&c.config, id, l) })
	if err != nil {
		return nil, invalid("%v", err)
	}
	c.router, c.orderers = parking.NewRouter(c.session, h, cfg.logger), ordering.NewOrderers(c.session, h)
	for _, finder := range c.config.finders {
		c.finders.Add(finder)
	}
	return c, nil
}

// Close ends every wait, cancels every lease's context with [ErrClosed], and
// stops all background work. It frees no lock, since work may still be running
// under it: each is freed by its own Release, which keeps working, or after the
// liveness timeout. The Redis client or SQL pool stays open. Closing twice is harmless.
func (c *Client) Close() error {
	c.orderers.Close() // an ordered job that has just ended still has its lease, which must not count as lost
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

// Backend is a SQL database that holds locks, idempotent replies or a cache. The packages
// store/postgres, store/mysql and store/sqlite make one, and no other package can.
type Backend interface{ driver.Backend }

// Open returns a client for the locks in a SQL database, whose tables the store package's
// Migrate creates. It does no I/O. [WithReplicas] and [WithQuarantine] are for Redis alone,
// and get [ErrInvalid].
func Open(backend Backend, opts ...ClientOption) (*Client, error) {
	return newClient(opts, func(cfg *config, id string, listener store.Listener) (store.Store, error) {
		d, err := driver.Of(backend)
		switch {
		case err != nil:
			return nil, err
		case cfg.replicas > 0:
			return nil, errors.New("WithReplicas does not apply to a SQL store: use the database's synchronous replication")
		case cfg.quarantine == store.StrictQuarantine:
			return nil, errors.New("WithQuarantine does not apply to a SQL store, which keeps its locks through a restart")
		}
		s, err := d.Open(driver.Config{Prefix: cfg.prefix, Client: id, Logger: cfg.logger, Dispatch: cfg.dispatch(listener)})
		if finder, ok := s.(jobdriver.Finder); ok && err == nil {
			cfg.AddFinder(joblookup.Optional(finder))
		}
		return s, err
	})
}

// Identity says which client made a request.
type Identity struct {
	// ID is random, and new for every [Client].
	ID string
	// Host and PID name the client's process.
	Host string
	PID  int
	// Label comes from [WithLabel].
	Label string
}

// String returns host and process id, and the label if any, safe to print.
func (id Identity) String() string {
	quoted := strconv.Quote(id.Host)
	text := fmt.Sprintf("%s:%d", quoted[1:len(quoted)-1], id.PID)
	if id.Label != "" {
		text += " " + strconv.Quote(id.Label)
	}
	return text
}

func newIdentity(label string) Identity {
	const idLen = 14 // 70 bits
	host, _ := os.Hostname()
	return Identity{ID: strings.ToLower(rand.Text()[:idLen]), Host: host, PID: os.Getpid(), Label: label}
}

// A request's "about" is what the store keeps for listings alone. It is a URL
// query, which carries any bytes and has no spaces.

func (id Identity) encode() string {
	about := url.Values{"i": {id.ID}, "h": {id.Host}, "p": {strconv.Itoa(id.PID)}}
	if id.Label != "" {
		about.Set("l", id.Label)
	}
	return about.Encode()
}

func (c *Client) encodeAbout(metadata map[string]string) string {
	if len(metadata) == 0 {
		return c.about
	}
	var about strings.Builder
	about.WriteString(c.about)
	for key, value := range metadata {
		about.WriteString("&m." + url.QueryEscape(key) + "=" + url.QueryEscape(value))
	}
	return about.String()
}

// decodeAbout skips what it cannot read, for a newer release may add fields.
func decodeAbout(about string) (id Identity, metadata map[string]string) {
	fields, _ := url.ParseQuery(about)
	id = Identity{ID: fields.Get("i"), Host: fields.Get("h"), Label: fields.Get("l")}
	id.PID, _ = strconv.Atoi(fields.Get("p"))
	for key := range fields {
		if name, ok := strings.CutPrefix(key, "m."); ok {
			if metadata == nil {
				metadata = map[string]string{}
			}
			metadata[name] = fields.Get(key)
		}
	}
	return id, metadata
}
