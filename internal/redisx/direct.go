package redisx

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// directTimeout bounds a direct call, and so how long it outlasts its context. Such calls are
	// made only while the server is quick.
	directTimeout = 100 * time.Millisecond
	// directPause is the time without direct calls after one has failed, which costs its connection.
	directPause = 5 * time.Second
	// directAfter is how many calls come before the first direct one. A client that is seldom used
	// would gain nothing, and its calls end exactly with their contexts.
	directAfter = 16
)

// Direct makes one call at a time on its caller's goroutine, which saves two switches between
// goroutines. go-redis does not interrupt a read when a context ends, so other calls need a goroutine
// that can be left behind. These go through a copy of the user's client with a short time-out, which
// shares that one's pool and hooks.
type Direct struct {
	user *redis.Client // nil for a wrapper, which a copy would bypass, and for a cluster

	mu       sync.Mutex // held during a call
	calls    int
	pauseEnd time.Time
	// A copy and a timer for each call would cost a tenth of it, so calls share these until renewAt.
	client  *redis.Client
	expiry  context.Context
	renewAt time.Time
}

// renew makes the copy anew, since it lacks the hooks that are added later.
func (d *Direct) renew(now time.Time) {
	d.client = d.user.WithTimeout(directTimeout)
	d.client.Options().MaxRetries = 0 // the options are the copy's own
	// Another caller may take the idle connection first, and this bounds the wait for the next.
	expiry, cancel := context.WithCancel(context.Background())
	time.AfterFunc(directTimeout, cancel)
	d.expiry, d.renewAt = expiry, now.Add(directTimeout/4)
}

// withValues is a context with the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any { return c.values.Value(key) }

// NewDirect returns one for target.
func NewDirect(target Target) *Direct {
	user, _ := target.Client.(*redis.Client)
	if target.HasConnectHooks() { // they need not end on time
		user = nil
	}
	return &Direct{user: user}
}

// Try sends the command that build gives, once, and reports false if it has not. The command then has
// its reply or its error. After an error that is no reply, it may or may not have run.
func (d *Direct) Try(ctx context.Context, build func() redis.Cmder) bool {
	if d.user == nil || ctx.Err() != nil || !d.mu.TryLock() {
		return false
	}
	defer d.mu.Unlock()
	deadline, timed := ctx.Deadline()
	if d.calls++; d.calls <= directAfter || time.Now().Before(d.pauseEnd) {
		return false
	}
	if timed && time.Until(deadline) < directTimeout || d.user.PoolStats().IdleConns == 0 {
		return false
	}
	if now := time.Now(); now.After(d.renewAt) {
		d.renew(now)
	}
	if err := d.client.Process(withValues{d.expiry, context.WithoutCancel(ctx)}, build()); err != nil && !IsReply(err) {
		d.pauseEnd = time.Now().Add(directPause)
	}
	return true
}
