package testserver

import (
	"slices"
	"strconv"
	"testing"
)

// Migration is the move of one slot, in the steps that redis-cli takes.
type Migration struct {
	cluster  *Cluster
	slot     int
	from, to *Shard
}

// BeginMigration opens the move of slot. Its keys stay where they are, and new
// ones go to the shard to.
func (c *Cluster) BeginMigration(tb testing.TB, slot int, to *Shard) *Migration {
	tb.Helper()
	m := &Migration{cluster: c, slot: slot, from: c.Owner(slot), to: to}
	m.set(tb, m.to, "importing", m.from)
	m.set(tb, m.from, "migrating", m.to)
	return m
}

func (m *Migration) set(tb testing.TB, on *Shard, state string, other *Shard) {
	tb.Helper()
	on.Primary.Do(tb, "cluster", "setslot", strconv.Itoa(m.slot), state, other.Primary.nodeID(tb))
}

// MoveKeys moves the slot's keys, and leaves the migration open.
func (m *Migration) MoveKeys(tb testing.TB) {
	tb.Helper()
	for {
		keys, err := m.from.Primary.try("cluster", "getkeysinslot", strconv.Itoa(m.slot), "100").StringSlice()
		if err != nil {
			tb.Fatal(err)
		}
		if len(keys) == 0 {
			return
		}
		timeout := strconv.FormatInt(Timeout.Milliseconds(), 10)
		m.from.Primary.Do(tb, append([]string{"migrate", "127.0.0.1", portOf(m.to.Primary.Addr), "", "0", timeout, "keys"}, keys...)...)
	}
}

// Finish moves the keys that are left, and gives the slot to its new shard.
func (m *Migration) Finish(tb testing.TB) {
	tb.Helper()
	Eventually(tb, "the new owner has the latest epoch", func() bool { return m.outranks(tb) })
	m.MoveKeys(tb)
	m.set(tb, m.to, "node", m.to)
	for _, shard := range m.cluster.Shards {
		if shard != m.to {
			m.set(tb, shard, "node", m.to)
		}
	}
	m.cluster.moved[m.slot] = m.to

	// A replica that missed the move would take the slot back when promoted.
	for _, node := range m.cluster.Nodes() {
		Eventually(tb, "every node knows the slot's new owner", func() bool { return m.knownTo(node) })
	}
}

// outranks raises the epoch of the new owner, and reports whether it is the
// latest. Otherwise the old owner's claim to the slot can win.
func (m *Migration) outranks(tb testing.TB) bool {
	tb.Helper()
	epoch := func(s *Shard) int {
		n, _ := strconv.Atoi(infoField(s.Primary.Do(tb, "cluster", "info"), "cluster_my_epoch"))
		return n
	}
	m.to.Primary.Do(tb, "cluster", "bumpepoch")
	return !slices.ContainsFunc(m.cluster.Shards, func(s *Shard) bool { return s != m.to && epoch(s) >= epoch(m.to) })
}

// knownTo reports whether node has the slot at its new shard, or is down.
func (m *Migration) knownTo(node *Redis) bool {
	ranges, err := node.try("cluster", "slots").Slice()
	for _, item := range ranges {
		// First slot, last slot, and then the primary's host, port and id.
		r := item.([]any)
		if slot := int64(m.slot); r[0].(int64) <= slot && slot <= r[1].(int64) {
			return strconv.FormatInt(r[2].([]any)[1].(int64), 10) == portOf(m.to.Primary.Addr)
		}
	}
	return err != nil
}
