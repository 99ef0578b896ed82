package testserver

import (
	"bytes"
	"net"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Proxy forwards TCP connections to a server, and breaks them on demand.
type Proxy struct {
	// Addr is the host and port that clients connect to.
	Addr string

	running sync.WaitGroup

	mu        sync.Mutex
	target    string
	changed   *sync.Cond // a hold was lifted or a link was cut
	held      [2]bool    // by direction
	links     map[*link]struct{}
	cutAfter  []byte
	swallow   []byte
	toSwallow int
}

type direction int

const (
	requests direction = iota
	replies
)

// link is one proxied connection. Proxy.mu guards its flags.
type link struct {
	client, server net.Conn
	doomed         bool // its next reply cuts it
	cut            bool
}

// NewProxy runs a proxy to the host and port in target until the test ends.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	listener := listen(tb)
	p := &Proxy{Addr: listener.Addr().String(), target: target, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	var accepting sync.WaitGroup
	accepting.Go(func() { p.accept(listener) })
	tb.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		p.Cut()
		p.running.Wait()
	})
	return p
}

// Client returns a Redis client with default options that connects through
// the proxy, closed when the test ends.
func (p *Proxy) Client(tb testing.TB) *redis.Client { return newClient(tb, p.Addr) }

// Redirect sends future connections to target. The present ones stay where they are.
func (p *Proxy) Redirect(target string) { p.update(func() { p.target = target }) }

// HoldRequests keeps back what clients send, on present and future connections.
func (p *Proxy) HoldRequests() { p.update(func() { p.held[requests] = true }) }

// HoldReplies keeps back what the server sends, on present and future connections.
func (p *Proxy) HoldReplies() { p.update(func() { p.held[replies] = true }) }

// Blackhole holds both directions.
func (p *Proxy) Blackhole() { p.update(func() { p.held = [2]bool{true, true} }) }

// Resume ends every hold and delivers what was held, even if its sender has
// hung up since.
func (p *Proxy) Resume() { p.update(func() { p.held = [2]bool{} }) }

// Cut closes the present connections and drops what they held. Holds stay in
// force for new ones.
func (p *Proxy) Cut() {
	p.update(func() {
		for l := range p.links {
			p.cut(l)
		}
	})
}

// CutAfter forwards the next request that contains substr, then drops its
// reply and closes its connection. It acts once.
func (p *Proxy) CutAfter(substr string) { p.update(func() { p.cutAfter = []byte(substr) }) }

// CutPending reports whether the last CutAfter still waits for its request.
func (p *Proxy) CutPending() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cutAfter != nil
}

// Swallow drops the next n requests that contain substr, and leaves their
// connections open, so that their senders wait for replies in vain.
func (p *Proxy) Swallow(substr string, n int) {
	p.update(func() { p.swallow, p.toSwallow = []byte(substr), n })
}

// SwallowPending returns how many requests the last Swallow still waits for.
func (p *Proxy) SwallowPending() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.toSwallow
}

// swallows reports whether data is a request to drop.
func (p *Proxy) swallows(dir direction, data []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if dir != requests || p.toSwallow == 0 || !bytes.Contains(data, p.swallow) {
		return false
	}
	p.toSwallow--
	return true
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// cut needs p.mu.
func (p *Proxy) cut(l *link) {
	l.cut = true
	delete(p.links, l)
	_ = l.client.Close()
	_ = l.server.Close()
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l, err := p.connect(client)
		if err != nil {
			_ = client.Close()
			continue
		}
		server := l.server
		p.running.Go(func() {
			p.forward(l, requests, client, server)
			// A half close lets the server finish the requests it was sent.
			if tcp, ok := server.(*net.TCPConn); ok {
				_ = tcp.CloseWrite()
			}
		})
		p.running.Go(func() {
			p.forward(l, replies, server, client)
			p.update(func() { p.cut(l) })
		})
	}
}

// connect links client to the target. It dials again if that has changed meanwhile, or the link would
// outlive a Redirect and a Cut.
func (p *Proxy) connect(client net.Conn) (*link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		target := p.target
		p.mu.Unlock()
		server, err := net.Dial("tcp", target)
		p.mu.Lock()
		if err != nil {
			return nil, err
		}
		if target == p.target {
			l := &link{client: client, server: server}
			p.links[l] = struct{}{}
			return l, nil
		}
		_ = server.Close()
	}
}

// forward copies one direction until src ends or the link is cut. During a
// hold the socket's buffer keeps the rest.
func (p *Proxy) forward(l *link, dir direction, src, dst net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, err := src.Read(buf)
		if !p.admit(l, dir, buf[:n]) || err != nil {
			return
		}
		if p.swallows(dir, buf[:n]) {
			continue
		}
		// If dst has hung up, the other direction may still have data to deliver.
		_, _ = dst.Write(buf[:n])
	}
}

// admit waits out a hold, and reports whether data may pass.
func (p *Proxy) admit(l *link, dir direction, data []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.held[dir] && !l.cut {
		p.changed.Wait()
	}
	if l.cut || dir == replies && l.doomed {
		return false
	}
	if dir == requests && p.cutAfter != nil && bytes.Contains(data, p.cutAfter) {
		l.doomed, p.cutAfter = true, nil
	}
	return true
}
