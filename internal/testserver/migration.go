package testserver

import (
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
		timeout := strconv.FormatInt(Patience.Milliseconds(), 10)
		m.from.Primary.Do(tb, append([]string{"migrate", "127.0.0.1", portOf(m.to.Primary.Addr), "", "0", timeout, "keys"}, keys...)...)
	}
}

// Finish moves the keys that are left, and gives the slot to its new shard.
func (m *Migration) Finish(tb testing.TB) {
	tb.Helper()
	m.MoveKeys(tb)
	m.set(tb, m.to, "node", m.to)
	for _, shard := range m.cluster.Shards {
		if shard != m.to {
			m.set(tb, shard, "node", m.to)
		}
	}
	m.cluster.moved[m.slot] = m.to
}
