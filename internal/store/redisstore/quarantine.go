package redisstore

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// epochMemory is how long Redis remembers when an epoch was first seen. Once it
// forgets, a new client takes a promoted server for newly promoted.
const epochMemory = 30 * 24 * time.Hour

// epoch is one spell of a server as a primary. Its replication id changes with
// every restart and promotion, and the script refuses a batch that expects another.
type epoch struct {
	id   string
	thaw time.Time
}

// quarantine returns the script's argument of that name.
func (n *node) quarantine() string {
	if !n.Quarantine {
		return ""
	}
	e := n.epoch.Load()
	if e == nil {
		return " 0"
	}
	return e.id + " " + strconv.FormatInt(max(time.Until(e.thaw).Microseconds(), 0), 10)
}

// learnEpoch finds out how long the server has been a primary, at the least.
func (n *node) learnEpoch() error {
	ctx := context.Background()
	info, err := serverInfo(ctx, n.direct())
	if err != nil {
		return err
	}
	id := info["master_replid"]

	// Redis does not say when it was promoted, so the first client to see an
	// epoch leaves a key, whose age the others read off its expiry.
	key := n.keys.epoch(id)
	if err := n.rdb.SetNX(ctx, key, "1", epochMemory).Err(); err != nil {
		return err
	}
	left, err := n.rdb.PTTL(ctx, key).Result()
	if err != nil {
		return err
	}
	var age time.Duration
	if left > 0 {
		age = epochMemory - left
	}
	if neverPromoted := strings.Trim(info["master_replid2"], "0") == ""; neverPromoted {
		uptime, _ := strconv.Atoi(info["uptime_in_seconds"])
		age = max(age, time.Duration(uptime-1)*time.Second) // whole seconds may round up
	}
	n.epoch.Store(&epoch{id: id, thaw: time.Now().Add(n.Liveness - age)})
	return nil
}

// serverInfo returns the fields of INFO.
func serverInfo(ctx context.Context, rdb redis.UniversalClient) (map[string]string, error) {
	text, err := rdb.Info(ctx).Result()
	info := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info, err
}
