package redisstore

import (
	"cmp"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
)

// maxHops allows for a MOVED, and then an ASK.
const maxHops = 2

// pinned reports whether a command must reach this very primary: WAIT counts only
// the writes of its own connection. The driver then follows no redirect, so the
// store does.
func (n *node) pinned() bool {
	return n.store.target.Cluster != nil && n.store.config.Replicas > 0
}

// redirect is where a cluster has sent a call.
type redirect struct {
	addr   string
	asking bool // the slot is half moved
}

// redirectOf reads a MOVED or an ASK that the driver has not followed.
func (a *batchAttempt) redirectOf(err error) (redirect, bool) {
	moved, asking := redisx.IsMoved(err), redis.HasErrorPrefix(err, "ASK ")
	bypassed := a.node.pinned() || a.diverted && a.node.store.target.Cluster != nil
	if !moved && !asking || !bypassed || a.hops == maxHops {
		return redirect{}, false
	}
	// Redis leaves out the brackets of an IPv6 host, and a host that is the sender's own.
	addr := err.Error()[strings.LastIndexByte(err.Error(), ' ')+1:]
	colon := strings.LastIndexByte(addr, ':')
	sender, _, _ := net.SplitHostPort(a.node.name)
	host := cmp.Or(strings.Trim(addr[:max(colon, 0)], "[]"), sender)
	return redirect{addr: net.JoinHostPort(host, addr[colon+1:]), asking: asking}, true
}

// follow finishes calls on another server. The driver may not know that one yet,
// and redirects last only while a slot moves, so each has a client of its own.
func (a *batchAttempt) follow(to redirect, calls []call) {
	s := a.node.store
	s.reloadSlots()
	options := redisx.OwnOptions(a.node.primary.Load())
	options.Addr = to.addr
	client := s.target.Cluster.Options().NewClient(options)
	defer client.Close()

	other := &node{store: s, name: to.addr, subscriber: a.node.subscriber}
	other.primary.Store(client)
	next := batchAttempt{node: other, calls: calls, replayed: a.replayed, asking: to.asking, hops: a.hops + 1}
	next.complete()
}
