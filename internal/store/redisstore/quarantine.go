package redisstore

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/redisx"
)

// epochTTL is how long Redis remembers when an epoch was first seen. Once it
// forgets, a new client takes a promoted server for newly promoted.
const epochTTL = 30 * 24 * time.Hour

// epoch is one spell of a server as a primary. Its replication id changes with
// every restart and promotion, and the script refuses a batch that expects another.
type epoch struct {
	id            string
	quarantineEnd time.Time
}

// quarantine returns the script's argument of that name.
func (n *node) quarantine() string {
	config := &n.store.config
	if !config.Quarantine {
		return ""
	}
	e := n.epoch.Load()
	if e == nil {
		return " 0"
	}
	left := time.Until(e.quarantineEnd)
	if config.Clock != nil {
		left = config.Clock.QuarantineLeft()
	}
	return e.id + " " + strconv.FormatInt(max(left.Microseconds(), 0), 10)
}

// learnEpoch finds out how long the server has been a primary, at the least.
func (n *node) learnEpoch() error {
	ctx, rdb := context.Background(), n.store.target.Client
	info, err := redisx.Info(ctx, n.direct())
	if err != nil {
		return err
	}
	id := info["master_replid"]

	// Redis does not say when it was promoted, so the first client to see an
	// epoch leaves a key, whose age the others read off its expiry.
	key := n.store.keys.epoch(id)
	if err := rdb.SetNX(ctx, key, "1", epochTTL).Err(); err != nil {
		return err
	}
	left, err := rdb.PTTL(ctx, key).Result()
	if err != nil {
		return err
	}
	var age time.Duration
	if left > 0 {
		age = epochTTL - left
	}
	if neverPromoted := strings.Trim(info["master_replid2"], "0") == ""; neverPromoted {
		uptime, _ := strconv.Atoi(info["uptime_in_seconds"])
		age = max(age, time.Duration(uptime-1)*time.Second) // whole seconds may round up
	}
	n.epoch.Store(&epoch{id: id, quarantineEnd: time.Now().Add(n.store.config.Dispatch.Liveness - age)})
	return nil
}
