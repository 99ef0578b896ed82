package redisstore

import (
	"strings"

	"github.com/queuedlock/qlock/internal/store"
)

// keyspace is the prefix of every key and channel. A lock is a single key, so
// it needs no hash tag, and braces in its name can do no harm.
type keyspace string

func (k keyspace) lock(name string) string { return string(k) + ":l:" + name }

func (k keyspace) index(namespace string) string { return string(k) + ":t:" + namespace }

func (k keyspace) summaries(set store.SummarySet) string { return string(k) + ":o:" + string(set) }

// record starts the key of a server's record: see quarantine.go.
func (k keyspace) record() string { return string(k) + ":e:server" }

// scratch is for keys that last seconds.
func (k keyspace) scratch(name string) string { return string(k) + ":e:" + name }

func (k keyspace) channel(client string) string { return string(k) + ":c:" + client }

// of returns the key that op works on, or by which it is routed.
func (k keyspace) of(op store.Op) string {
	switch op := op.(type) {
	case store.LockOp:
		return k.lock(store.LockName(op))
	case store.Relay:
		return k.lock(op.Lock)
	case store.Enlist:
		return k.index(op.Namespace)
	case store.TakeDue:
		return k.index(op.Namespace)
	case store.Delist:
		return k.index(op.Namespace)
	case store.PutSummaries:
		return k.summaries(op.Set)
	case store.ListSummaries:
		return k.summaries(op.Set)
	default:
		return k.channel("")
	}
}

// pattern matches the keys of the locks whose names start with prefix.
func (k keyspace) pattern(prefix string) string { return globEscaper.Replace(k.lock(prefix)) + "*" }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)
