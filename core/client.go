package core

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/memstore"
	"github.com/queuedlock/qlock/internal/store/redisstore"
)

// closePatience is how long Close waits for withdrawals and wakes under way.
const closePatience = time.Second

// complaintGap is the least time between two log lines about a lasting fault.
const complaintGap = time.Minute

// Client takes, watches and manages locks. It is safe for concurrent use, and
// one per process is enough.
type Client struct {
	config   config
	store    store.Store
	identity Identity
	about    string // the identity, encoded
	lastID   atomic.Uint64

	life     context.Context // ends with Close
	stop     context.CancelFunc
	tasks    tasks
	refusals rate.Sometimes // spaces their log lines
	// lastBreakerChange is closed once that change has been reported.
	lastBreakerChange atomic.Pointer[chan struct{}]

	mu      sync.Mutex
	claims  map[string]*claim // those that are renewed, by key
	keeper  *time.Timer       // runs while there are claims
	parkers map[string]*Parker
}

// New returns a client for the locks in rdb, which may reach one server, a
// Sentinel group or a cluster. It does no I/O.
func New(rdb redis.UniversalClient, opts ...ClientOption) (*Client, error) {
	c, err := newClient(opts)
	if err != nil {
		return nil, err
	}
	cfg := &c.config
	c.store, err = redisstore.New(rdb, redisstore.Config{
		Prefix: cfg.prefix, Client: c.identity.ID, Listener: listener{c}, Logger: cfg.logger, Liveness: cfg.liveness,
		Timeout: cfg.breaker.Timeout, Failures: cfg.breaker.Failures, Cooldown: cfg.breaker.Cooldown,
		Replicas: cfg.replicas, Quarantine: cfg.quarantine,
	})
	if err != nil {
		return nil, invalid("%v", err)
	}
	return c, nil
}

// NewInMemory returns a client whose locks live in that client alone, and
// follow the same rules as on Redis. It panics if an option is invalid.
func NewInMemory(opts ...ClientOption) *Client {
	c, err := newClient(opts)
	if err != nil {
		panic(err)
	}
	c.store = memstore.New(nil).Open(c.identity.ID, listener{c})
	return c
}

func newClient(opts []ClientOption) (*Client, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{config: cfg, identity: newIdentity(cfg.label), claims: map[string]*claim{}, parkers: map[string]*Parker{}}
	c.about, c.refusals.Interval = c.identity.encode(), complaintGap
	c.life, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// Close ends every wait, cancels every lease's context with [ErrClosed], and
// stops all background work. It frees no lock, since work may still be running
// under it: each is freed by its own Release, which keeps working, or after the
// liveness timeout. The Redis client stays open. Closing twice is harmless.
func (c *Client) Close() error {
	c.mu.Lock()
	c.stop()
	if c.keeper != nil {
		c.keeper.Stop()
	}
	c.mu.Unlock()

	for _, cl := range c.snapshot() {
		if was := cl.end(ErrClosed); was == joining || was == waiting {
			cl.withdraw()
		}
	}
	c.store.Close()
	c.tasks.wait(closePatience)
	return nil
}

// Identity returns what listings show for this client.
func (c *Client) Identity() Identity { return c.identity }

// Logger returns the client's logger, for packages that build on the client.
// It is never nil.
func (c *Client) Logger() *zap.Logger { return c.config.logger }

// Prefix returns the prefix of the client's keys, for packages that keep keys
// of their own beside them. The client uses the prefix followed by ":l:",
// ":t:", ":e:" and ":c:".
func (c *Client) Prefix() string { return c.config.prefix }

// Done returns a channel that Close closes, so that packages that build on the
// client can end their background work with it.
func (c *Client) Done() <-chan struct{} { return c.life.Done() }

func (c *Client) closed() bool { return c.life.Err() != nil }

func (c *Client) newID() string {
	var buf [40]byte
	return string(strconv.AppendUint(append(append(buf[:0], c.identity.ID...), '.'), c.lastID.Add(1), 36))
}

// isRequestID reports whether text has only the characters that newID uses.
func isRequestID(text string) bool {
	return text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789.") == ""
}

func (c *Client) snapshot() []*claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.AppendSeq(make([]*claim, 0, len(c.claims)), maps.Values(c.claims))
}
