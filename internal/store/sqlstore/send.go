package sqlstore

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// mailLife is how long a message waits in a mailbox. A renewal makes up for it after that.
	mailLife = 10 * time.Second
	// listenerGrace is how long a client counts as listening after its next announcement was due.
	listenerGrace = 2 * upkeepEvery
	// listenersPerUpkeep is how many of a namespace announce themselves in each upkeepEvery. If there
	// are more, they do so less often, since each announcement is a write.
	listenersPerUpkeep = 4
	// pollsText is the text of a listener that polls.
	pollsText = "polls"
)

// mailKey starts the key of a message that is sent at a time.
func mailKey(t store.Time) string { return fmt.Sprintf("%016d", t) }

// isPunctual reports whether a listener has not missed an announcement. One that has may be dead.
func (t *txn) isPunctual(listener item) bool {
	return listener.expires > t.now.Add(listenerGrace-time.Second)
}

// send has a message reach a client once the transaction is committed.
func (t *txn) send(client string, polls bool, m message) {
	if client == t.store.config.Client {
		t.own = append(t.own, m)
		return
	}
	text := encode(&m, messageFields)
	if notifier, ok := t.sql.Database.(Notifier); ok && !polls {
		if statement, fits := notifier.Notify(client, text); fits {
			t.pending = append(t.pending, statement)
			return
		}
	}
	key := fmt.Sprintf("%s%04d%s", mailKey(t.now), len(t.pending), rand.Text()[:8]) // in the order of sending
	t.pending = append(t.pending, t.sql.putItems(t.store.mailbox(client), item{key: key, expires: t.now.Add(mailLife), data: text}))
}

// relay sends a wake to the client that parked the job or, if that is gone, to all of
// its namespace. It reports whether there were any.
func (t *txn) relay(op store.Relay) bool {
	m := message{lock: url.QueryEscape(op.Lock), wake: op.Wake}
	if op.Wake.Client == t.store.config.Client && t.store.life.Err() == nil {
		t.own = append(t.own, m)
		return true
	}
	listeners := t.items(t.sql.inList(t.store.listeners(op.Namespace)) + " AND expires > " + number(t.now))
	if i := slices.IndexFunc(listeners, func(l item) bool { return l.key == op.Wake.Client && t.isPunctual(l) }); i >= 0 {
		chosen := []item{listeners[i]}
		if len(listeners) > listenersPerUpkeep { // it may have died long before it is missed
			others := slices.Delete(listeners, i, i+1)
			chosen = append(chosen, others[int(t.now)%len(others)])
		}
		listeners = chosen
	}
	for _, listener := range listeners {
		t.send(listener.key, listener.data == pollsText, m)
	}
	return len(listeners) > 0
}
