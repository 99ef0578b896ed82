package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

const (
	upkeepEvery = 5 * time.Second
	// cleanUpBatch bounds the locks, or the items, that one transaction removes.
	cleanUpBatch = 64
)

// upkeep announces the client's namespaces and removes expired rows, until the store is
// closed. After a failure the next round, or another client, makes up for it.
func (s *Store) upkeep() {
	ticker := time.NewTicker(upkeepEvery)
	defer ticker.Stop()
	s.cleanUp() // a command may be over before the first tick
	for {
		select {
		case <-s.announce:
			s.announceNamespaces()
		case <-ticker.C:
			s.announceNamespaces()
			for start := time.Now(); s.cleanUp() && time.Since(start) < upkeepEvery/2; {
				continue
			}
		case <-s.life.Done():
			s.withdrawNamespaces()
			return
		}
	}
}

func (s *Store) announceNamespaces() {
	namespaces := s.listening()
	if len(namespaces) == 0 {
		return
	}
	announce := func(t *txn) {
		self := item{key: s.config.Client}
		if t.polls {
			self.data = pollsText
		}
		isCurrent := func(l item) bool {
			return l.key == self.key && l.data == self.data && l.expires > t.now.Add(listenerGrace+upkeepEvery/2)
		}
		for _, namespace := range namespaces {
			if listeners := t.items(s.sql.inList(s.listeners(namespace)) + " AND expires > " + number(t.now)); !slices.ContainsFunc(listeners, isCurrent) {
				self.expires = t.now.Add(time.Duration(1+max(len(listeners)-1, 0)/listenersPerUpkeep)*upkeepEvery + listenerGrace)
				t.pending = append(t.pending, s.sql.putItems(s.listeners(namespace), self))
			}
		}
	}
	_ = s.transact([]string{s.mailbox(s.config.Client)}, announce)
}

func (s *Store) withdrawNamespaces() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, namespace := range s.listening() {
		_ = s.run(ctx, s.sql.deleteItems(s.listeners(namespace), s.config.Client))
	}
}

// cleanUp removes a batch of what has expired, and reports whether there may be more.
func (s *Store) cleanUp() (more bool) {
	b, now := s.sql, s.sql.Now()
	if own := s.ownTime(); own != 0 {
		now = number(own)
	}
	expired := " WHERE expires <= (SELECT " + now + ")" // a subquery is read once, and so can use the index
	var names, items []string
	err := s.run(s.life,
		Statement{SQL: "SELECT " + b.Hex("name") + " FROM " + b.Table(locksTable) + expired + " LIMIT " + number(cleanUpBatch), Scan: func(row Row) {
			names = append(names, row.text(0))
		}},
		Statement{SQL: "SELECT " + b.Hex("list") + ", " + b.Hex("item") + ", expires FROM " + b.Table(itemsTable) + expired + " LIMIT " + number(cleanUpBatch), Scan: func(row Row) {
			items = append(items, "(list = "+b.text(row.text(0))+" AND item = "+b.text(row.text(1))+" AND expires = "+number(row.time(2))+")")
		}})
	if err == nil && len(items) > 0 {
		more = s.run(s.life, b.delete(itemsTable, items...)) == nil && len(items) == cleanUpBatch
	}
	if len(names) == 0 {
		return more
	}
	slices.Sort(names)
	expire := func(t *txn) {
		for _, l := range t.locks {
			more = l.expire() || l.wrote && len(names) == cleanUpBatch || more
		}
	}
	return s.transact(names, expire) == nil && more
}

// expire removes a batch of the records of a lock that is past its last deadline, and the
// lock with the last of them. It reports whether any are left.
func (l *lock) expire() (more bool) {
	last := l.header.lastDeadline
	if l.err != nil || last.Add(store.Linger) > l.txn.now {
		return false
	}
	l.txn.applyToLock(l, store.Check{})
	if l.header.lastDeadline = last; l.header.Records == 0 {
		l.header.Header = queue.Header{}
	}
	return l.err == nil && l.header.Records > 0
}
