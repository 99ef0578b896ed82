package redisstore

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
)

// A primary that may have lost data grants nothing until its earlier holders have timed
// out. lua/quarantine.lua decides that in a check: it runs INFO, and compares the result
// with a record in Redis and with this client's copy of that record.
//
// INFO costs more than a lock does. So a check that finds nothing wrong gives the client a
// pass, with which its next calls skip the check. A pass names the address of the server's
// Lua interpreter, which differs from process to process. So no other server accepts it,
// however quickly that takes over. For the module, a pass names the server's run id.

const (
	// passLife is how long a pass is used. It bounds the time until a client notices what
	// leaves the interpreter alone, such as a new eviction policy.
	passLife = 250 * time.Millisecond
	// maxServers bounds the servers behind one address that a client remembers.
	maxServers = 64

	// noPass skips the check on no server.
	noPass = "-"
	// newServer is the cause of the short wait on a server that nobody has seen.
	newServer = 'n'
)

// causes has the words for the letter with which a record explains its quarantine. The
// short wait on a new server needs none.
var causes = map[byte]string{'r': "it was restarted or replaced", 'p': "it was promoted", 'e': "it has evicted keys"}

// sighting is what one check found.
type sighting struct {
	// record is the server's, as it is stored. It is empty for a server that is not Redis.
	record string
	run    string
	// quarantineEnd is zero if the server grants locks. It then has a pass.
	quarantineEnd store.Time
	cause         byte
	pass          string
	// sent is when the check left, on the local clock.
	sent time.Time
}

// modulePass is the run id, and the count of evictions if the script's pass has that.
func (s sighting) modulePass() string {
	if _, evictions, evicts := strings.Cut(s.pass, "="); evicts {
		return s.run + "=" + evictions
	}
	return s.run
}

// decodeSighting reads the lines that a check adds to a reply of the time now.
func decodeSighting(text string, now store.Time, sent time.Time) sighting {
	s := sighting{sent: sent}
	s.record, s.pass, _ = strings.Cut(text, "\n")
	if words := strings.Fields(s.record); len(words) > 7 {
		end, _ := strconv.ParseInt(words[5], 10, 64)
		s.run, s.cause = words[1], words[7][0]
		if store.Time(end) > now {
			s.quarantineEnd = store.Time(end)
		}
	}
	return s
}

// history is what a client has seen at one address. That is one server, unless a cluster
// redirects calls or a proxy shards them.
type history struct {
	passes atomic.Pointer[passes]

	mu    sync.Mutex
	byRun map[string]sighting
	cause byte // of a quarantine that has yet to be logged
}

// passes are those of all the servers, as one argument.
type passes struct {
	forScript, forModule any // strings, boxed once
	expiry               time.Time
}

// pass returns nil if a call needs a check.
func (h *history) pass() *passes {
	if p := h.passes.Load(); p != nil && time.Now().Before(p.expiry) {
		return p
	}
	return nil
}

// dropPasses has the next call check the server.
func (h *history) dropPasses() { h.passes.Store(nil) }

// recall returns the copies of the records, and the time since the latest of them.
func (h *history) recall() (records []string, silence time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var latest time.Time
	for _, s := range h.byRun {
		if s.record != "" {
			records = append(records, s.record)
		}
		if s.sent.After(latest) {
			latest = s.sent
		}
	}
	return records, min(time.Since(latest), store.MaxDuration)
}

// add notes a sighting, which replaces all the others if its server is alone.
func (h *history) add(s sighting, alone bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if before := h.byRun[s.run]; s.quarantineEnd != 0 && (before.quarantineEnd == 0 || before.cause != s.cause) {
		h.cause = s.cause
	}
	if h.byRun == nil || alone || len(h.byRun) > maxServers {
		h.byRun = map[string]sighting{}
	}
	h.byRun[s.run] = s

	var valid, runs []string
	expiry := s.sent.Add(passLife)
	for _, run := range slices.Sorted(maps.Keys(h.byRun)) {
		other := h.byRun[run]
		if end := other.sent.Add(passLife); other.pass != "" && time.Now().Before(end) {
			valid, runs = append(valid, other.pass), append(runs, other.modulePass())
			expiry = slices.MinFunc([]time.Time{expiry, end}, time.Time.Compare)
		}
	}
	if len(valid) == 0 {
		h.dropPasses()
	} else {
		h.passes.Store(&passes{forScript: strings.Join(valid, " "), forModule: strings.Join(runs, " "), expiry: expiry})
	}
}

// takeCause returns the cause of the latest quarantine, the first time that it is asked.
func (h *history) takeCause() (cause byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	cause, h.cause = h.cause, 0
	return cause
}

// causeOf returns the words for the quarantine that ends then, or "" if it has since been extended.
func (h *history) causeOf(end store.Time) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.byRun {
		if s.quarantineEnd == end {
			return causes[s.cause]
		}
	}
	return ""
}

// guardArgs returns the pass for a group of calls and, if that asks for a
// check, the arguments of the check.
func (a *batchAttempt) guardArgs(group []call) (pass any, check []any) {
	config := &a.node.store.config
	switch {
	case config.Clock != nil && config.Clock.QuarantineLeft() > 0:
		return "+" + strconv.FormatInt(config.Clock.QuarantineLeft().Microseconds(), 10), nil
	case config.Clock != nil, config.Quarantine == store.NoQuarantine, group[0].isBestEffort():
		if !a.byModule && a.node.module.nextAsk.isDue() {
			return askPass, nil
		}
		return wire.AnyPass, nil
	}
	if pass := a.node.history.pass(); pass != nil && !a.recheck {
		if a.suitsModule(group[0]) {
			return pass.forModule, nil
		}
		return pass.forScript, nil
	}
	a.checkSent = time.Now()
	records, silence := a.node.history.recall()
	return noPass, []any{
		a.node.store.keys.record(), config.Dispatch.Liveness.Microseconds(), config.Quarantine == store.StrictQuarantine,
		a.layoutArg(), silence.Microseconds(), strings.Join(records, "\n"),
	}
}

// layoutArg says whether a server that the client has not seen replaces those that it has.
func (a *batchAttempt) layoutArg() string {
	s := a.node.store
	switch {
	case s.target.Cluster != nil, a.layout == oneServer, s.endpoint.get() == oneServer:
		return "one"
	case a.layout != unknown, s.endpoint.get() == slotted:
		return "several"
	default:
		return "unknown"
	}
}

// noteCheck takes the lines that a check has added to a reply, and returns the end of the
// server's quarantine, or zero. The short wait on a new server is not reported, since
// nothing was lost, and requests sit it out by themselves.
func (a *batchAttempt) noteCheck(text string, now store.Time) store.Time {
	n := a.node
	found := decodeSighting(text, now, a.checkSent)
	n.history.add(found, n.store.target.Cluster == nil && a.layoutArg() == "one")
	if found.cause == newServer {
		return 0
	}
	return found.quarantineEnd
}

// look has the server checked, and returns a status that has its time and its quarantine.
// It reads a lock that nobody takes.
func (n *node) look(ctx context.Context) (store.Status, error) {
	op := store.Inspect{Lock: "qlock:check" + n.subscriber.shardTag(), Count: 1}
	result, err := bounded.Await(ctx, func(finish func(store.Result, error)) {
		n.dispatcher.Submit(dispatch.NewCall(ctx, op, finish))
	})
	return result.Status, err
}

// warnOfQuarantine logs once why a request for a lock has to wait so long. A client that
// only serves a cache makes no such request.
func (n *node) warnOfQuarantine(left time.Duration) {
	if cause := causes[n.history.takeCause()]; cause != "" {
		logging.Misconfigured(n.store.config.Logger, 0).Warn("Redis may have lost data, and grants no lock until earlier holders have timed out",
			zap.String("node", n.name), zap.String("cause", cause), zap.Duration("wait", left))
	}
}
