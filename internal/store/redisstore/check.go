package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/echo"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
)

// The oldest version of Redis that qlock is tested on.
const oldestMajor, oldestMinor = 6, 2

// Check implements [store.Store].
func (s *Store) Check(ctx context.Context) ([]store.Finding, error) {
	primaries, err := s.primaries(ctx)
	if err != nil {
		return nil, err
	}
	var findings []store.Finding
	for _, primary := range primaries {
		found, err := callRedis(ctx, func() ([]store.Finding, error) { return s.examine(ctx, primary) })
		if err != nil {
			return findings, fmt.Errorf("%s: %w", primary.addr, err)
		}
		findings = append(findings, found...)
	}
	return findings, nil
}

// report gathers the findings on one server.
type report struct {
	node     string
	findings []store.Finding
}

func (r *report) add(topic string, danger bool, format string, args ...any) {
	r.findings = append(r.findings, store.Finding{Node: r.node, Topic: topic, Danger: danger, Detail: fmt.Sprintf(format, args...)})
}

func (s *Store) examine(ctx context.Context, primary server) ([]store.Finding, error) {
	r := report{node: primary.addr}
	info, err := redisx.Info(ctx, primary.rdb)
	switch {
	case denied(err):
		r.add("settings", false, "not checked, because INFO is not allowed")
		r.add("restart", false, "%s", s.describeQuarantine("without INFO an eviction goes unseen, and so does a promotion by a client "+
			"that is the first to connect after it: allow INFO"))
	case err == nil && info["run_id"] == "":
		r.add("restart", false, "%s", s.describeQuarantine("INFO does not identify the server, so a restart, a failover or an eviction goes unseen, "+
			"and can grant a held lock again"))
	case err != nil:
		return nil, err
	default:
		s.examineSettings(&r, info)
	}

	s.examineQuarantine(ctx, &r, primary)
	if err := s.tryCommands(ctx); err != nil {
		r.add("acl", true, "a command that locks need fails: %v", err)
	} else {
		r.add("acl", false, "the commands that locks need are allowed")
	}
	s.examineModule(ctx, &r, primary)
	if err := s.tryPubSub(ctx, primary.rdb); err != nil {
		r.add("pubsub", true, "not available, so waiters and holders poll, and hand-offs are slower: %v", err)
	} else {
		r.add("pubsub", false, "a test message arrived")
	}
	return r.findings, nil
}

func (s *Store) examineSettings(r *report, info map[string]string) {
	version := "Redis " + info["redis_version"]
	if valkey := info["valkey_version"]; valkey != "" {
		version = "Valkey " + valkey
	}
	var major, minor int
	_, _ = fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor) // one that is unreadable counts as old
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		r.add("version", true, "%s is older than %d.%d, the oldest that is tested", version, oldestMajor, oldestMinor)
	} else {
		r.add("version", false, "%s", version)
	}

	switch policy := info["maxmemory_policy"]; {
	case policy == "noeviction":
		r.add("eviction", false, "maxmemory-policy is noeviction")
	case s.config.Quarantine == store.NoQuarantine:
		r.add("eviction", true, "maxmemory-policy %q can drop a held lock, which is then granted again: set it to noeviction", policy)
	default:
		r.add("eviction", true, "maxmemory-policy %q has evicted %s keys. Each eviction stops all grants for %v, and while "+
			"evictions go on locks are refused: set it to noeviction", policy, info["evicted_keys"], s.config.Dispatch.Liveness)
	}
	r.add("restart", false, "%s", s.describeQuarantine(fmt.Sprintf("nothing is granted for %v after a restart or a promotion", s.config.Dispatch.Liveness)))

	replicas, _ := strconv.Atoi(info["connected_slaves"])
	if info["role"] == "slave" {
		r.add("replication", true, "the server is a replica, and cannot hold locks")
	} else {
		r.add("replication", replicas < s.config.Replicas, "%d replicas are connected, and %d must confirm a grant", replicas, s.config.Replicas)
	}
}

// examineQuarantine reports one that is under way. If the server cannot be asked, the other
// findings say why.
func (s *Store) examineQuarantine(ctx context.Context, r *report, primary server) {
	n := s.nodes.First
	if client, ok := primary.rdb.(*redis.Client); ok && s.target.Cluster != nil && s.nodes.Load(ctx) == nil {
		n = s.route(store.Inspect{Lock: s.tagOf(client)})
	}
	if n.name != primary.addr {
		return // it has none of the locks
	}
	if status, err := n.look(ctx); err == nil && status.QuarantineEnd != 0 {
		left := (status.QuarantineEnd.Sub(status.Now) + time.Second - 1).Truncate(time.Second)
		r.add("quarantine", true, "nothing is granted for %v more, until any holder that the server forgot has stopped: %s",
			left, cmp.Or(n.history.causeOf(status.QuarantineEnd), "it may have lost data"))
	}
}

// describeQuarantine returns text, unless the client has no quarantine.
func (s *Store) describeQuarantine(text string) string {
	if s.config.Quarantine == store.NoQuarantine {
		return "the quarantine is off, so a restart or a failover that loses writes can grant a held lock again"
	}
	return text
}

// tryCommands runs each command that the scripts use, on a key of its own.
func (s *Store) tryCommands(ctx context.Context) error {
	probe := redis.NewScript(lua("check"))
	return probe.Run(ctx, s.target.Client, []string{s.keys.scratch("check-" + s.config.Client)}).Err()
}

func (s *Store) tryPubSub(ctx context.Context, primary redis.UniversalClient) error {
	const timeout = 2 * time.Second
	channel := s.keys.channel(s.config.Client + "-check")
	sub := primary.Subscribe(ctx, channel)
	defer func() { _ = sub.Close() }()
	if _, err := sub.ReceiveTimeout(ctx, timeout); err != nil {
		return err
	}
	if err := primary.Publish(ctx, channel, "1").Err(); err != nil {
		return err
	}
	if _, err := sub.ReceiveTimeout(ctx, timeout); err != nil {
		return errors.Join(echo.ErrSilent, err)
	}
	return nil
}
