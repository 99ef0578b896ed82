package redisx

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// directTimeout bounds a command on a direct connection, which is used only while
	// the server is quick.
	directTimeout = 100 * time.Millisecond
	// directPause is the time without a direct connection after one has failed.
	directPause = time.Second
	// directIdle is how long one is kept unused.
	directIdle = 2 * time.Second
	// directAfter is how many calls must ask for one before it is dialled, so that a
	// client that is seldom used makes none.
	directAfter = 16
)

// Direct lends out one connection to the server of a user's client. go-redis does not
// interrupt a read when a context ends, so a call through the user's client needs a
// goroutine that can be left behind. This connection can be closed instead.
//
// It would bypass whatever the user's client adds to a plain connection. So there is
// none for a wrapper, for a client with hooks or a limiter, for a cluster, or for
// Sentinel, whose switch of primary closes only the connections of its own pool.
type Direct struct {
	user     *redis.Client // nil if there can be no connection
	hasHooks func() bool
	done     <-chan struct{}

	free  atomic.Pointer[DirectConn]
	asked atomic.Int32 // since the last connection ended
}

// NewDirect returns the lender for target. Its goroutine ends with done.
func NewDirect(target Target, done <-chan struct{}) *Direct {
	d := &Direct{done: done}
	if user, bare := target.Client.(*redis.Client); bare && user.Options().Limiter == nil && user.Options().Addr != "FailoverClient" {
		d.user, d.hasHooks = user, hookDetector(user)
	}
	return d
}

// Take returns the connection for one call of Process, or nil. It does no I/O.
func (d *Direct) Take(ctx context.Context) *DirectConn {
	if d.user == nil || ctx.Err() != nil {
		return nil
	}
	// A call that is cut off costs the connection.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < directTimeout/4 || d.hasHooks() {
		return nil
	}
	conn := d.free.Swap(nil)
	switch {
	case conn == nil && d.asked.Load() < directAfter && d.asked.Add(1) == directAfter:
		go d.keep()
	case conn != nil && d.user.PoolStats().TotalConns == 0: // the user's client is closed, or has lost its server
		conn.fail()
		return nil
	}
	return conn
}

// keep dials a connection, and closes it once it has failed or is idle.
func (d *Direct) keep() {
	defer d.asked.Store(0)
	conn := &DirectConn{owner: d, failed: make(chan struct{})}
	conn.fail = sync.OnceFunc(func() { close(conn.failed) })
	if conn.open() {
		d.free.Store(conn)
		conn.watch()
	}
	_ = conn.client.Close()
	select {
	case <-time.After(directPause):
	case <-d.done:
	}
}

// DirectConn is the connection of a [Direct].
type DirectConn struct {
	owner  *Direct
	client *redis.Client
	socket atomic.Pointer[net.Conn]
	used   atomic.Bool
	fail   func()
	failed chan struct{}
}

var errRedial = errors.New("a direct connection is not dialled again")

func (c *DirectConn) open() bool {
	options := impatientOptions(c.owner.user, directPause)
	dial := options.Dialer
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if c.socket.Load() != nil {
			return nil, errRedial // the caller's goroutine would wait for it
		}
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c.socket.Store(&socket)
		// Hiding the socket's type spares a system call with which go-redis tests it
		// before each command. A failure here is cheap, and is not retried.
		return struct{ net.Conn }{socket}, nil
	}
	options.ReadTimeout, options.WriteTimeout = directTimeout, directTimeout
	options.ContextTimeoutEnabled, options.ConnMaxIdleTime, options.ConnMaxLifetime = false, -1, 0
	c.client = redis.NewClient(options)
	ctx, cancel := context.WithTimeout(context.Background(), directPause)
	defer cancel()
	return c.client.Ping(ctx).Err() == nil
}

// watch returns when the connection has failed, or has been taken out of use.
func (c *DirectConn) watch() {
	ticker, done := time.NewTicker(directIdle), c.owner.done
	defer ticker.Stop()
	for {
		select {
		case <-c.failed:
			return
		case <-done:
			done = nil
			ticker.Reset(time.Millisecond) // until the call that has it, if any, is over
		case <-ticker.C:
			if (done == nil || !c.used.Swap(false)) && c.owner.free.CompareAndSwap(c, nil) {
				return
			}
		}
	}
}

func (c *DirectConn) interrupt() { _ = (*c.socket.Load()).Close() }

// Process runs cmd, until ctx ends at the latest, and gives the connection back. After
// an error that is no reply, the command may or may not have run.
func (c *DirectConn) Process(ctx context.Context, cmd redis.Cmder) error {
	stop := func() bool { return true }
	if ctx.Done() != nil {
		stop = context.AfterFunc(ctx, c.interrupt)
	}
	err := c.client.Process(context.Background(), cmd)
	if stop() && (err == nil || errors.Is(err, redis.Nil)) {
		c.used.Store(true)
		c.owner.free.Store(c)
	} else {
		c.fail()
	}
	return err
}
