package redisstore

import (
	"errors"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

// pinned reports whether a command must reach this very primary: WAIT counts only
// the writes of its own connection, and an epoch is that of one server. The
// driver then follows no redirect, so the store does.
func (n *node) pinned() bool { return n.cluster != nil && (n.Replicas > 0 || n.Quarantine) }

// detour is where a cluster has redirected a call.
type detour struct {
	addr   string
	asking bool // the slot is half moved
}

// redirected reads a MOVED or an ASK that the driver has not followed.
func (s *shipment) redirected(err error) (detour, bool) {
	refusal, ok := errors.AsType[redis.Error](err)
	if !ok || s.cluster == nil || !s.pinned() && !s.diverted || s.hops == maxHops {
		return detour{}, false
	}
	words := strings.Fields(refusal.Error())
	if len(words) != 3 || words[0] != "MOVED" && words[0] != "ASK" {
		return detour{}, false
	}
	addr := words[2]
	if i := strings.LastIndexByte(addr, ':'); i > 0 {
		addr = net.JoinHostPort(strings.Trim(addr[:i], "[]"), addr[i+1:])
	} else if i == 0 { // the same host
		host, _, _ := net.SplitHostPort(s.name)
		addr = net.JoinHostPort(host, addr[1:])
	}
	return detour{addr: addr, asking: words[0] == "ASK"}, true
}

// maxHops allows for a MOVED, and then an ASK.
const maxHops = 2

// follow finishes calls on another server. The driver may not know that one yet,
// and detours last only while a slot moves, so each has a client of its own.
func (s *shipment) follow(to detour, calls []*call) {
	s.reroute()
	options := ownOptions(s.primary.Load())
	options.Addr = to.addr
	client := s.cluster.Options().NewClient(options)
	defer client.Close()

	visit := &node{Store: s.Store, name: to.addr, ear: s.ear}
	visit.primary.Store(client)
	next := shipment{node: visit, calls: calls, replayed: s.replayed, asking: to.asking, hops: s.hops + 1}
	next.complete()
}
