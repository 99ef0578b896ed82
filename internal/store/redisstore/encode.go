package redisstore

import (
	"net/url"
	"strconv"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// echo is an operation of this store's own: it sends client ID an empty notice.
const echo store.Kind = 255

// encode returns the verb, id and parameters of op, as the scripts read them.
func encode(op *store.Op) (verb, id, params string) {
	var buf [192]byte
	w := words(buf[:0])
	id = op.ID
	switch op.Kind {
	case store.Acquire:
		verb = "acquire"
		w = w.micros(op.Liveness).micros(op.TTL).int(op.Weight).int(op.Limit).text(op.Client).text(op.Job).text(op.About)
		w[len(w)-1] = '\n' // ends the terms that are stored as they are
		w = w.int(store.MaxPriority - op.Priority).flag(op.Try).int(op.Room).int64(int64(op.Shuffle))
	case store.Renew:
		return "renew", id, ""
	case store.Release:
		if op.Unsure {
			return "withdraw", id, strconv.Itoa(op.Ahead)
		}
		return "release", id, strconv.Itoa(op.Ahead)
	case store.Amend:
		verb, w = "amend", w.micros(op.TTL).int(op.Reentries).flag(op.Lead).text(op.Client).text(op.Secret)
	case store.Resume:
		verb, w = "resume", w.text(op.Client).text(op.Secret)
	case store.Park:
		verb, w = "park", w.micros(op.Keep).micros(op.Grace).flag(op.AtTurn).text(op.Job)
	case store.Drop:
		return "drop", id, op.Job
	case store.Tend:
		verb, w = "tend", w.int(op.Ahead).text(op.After)
	case store.Evict:
		verb, w = "evict", w.int64(op.FirstToken).int64(op.Token).int64(int64(op.JoinedBy)).text(op.After)
		if op.Line {
			verb = "clear"
		}
	case store.Yield:
		return "yield", id, op.To
	case store.Inspect:
		verb, w = "inspect", w.flag(op.Line).int(op.Count).text(op.After)
	case store.Relay:
		verb, id = "relay", op.Wake.Client
		w = w.text(op.Namespace).text("1 0 " + url.QueryEscape(op.Name) + "\n-\nK").
			int64(int64(op.Wake.Since)).text(op.Wake.Job).text(op.Wake.Marker).text(op.Wake.Client).flag(op.Wake.Bulk)
	case store.Enlist:
		verb, id, w = "enlist", url.QueryEscape(op.Lock), w.micros(op.Every).micros(op.Keep)
	case store.Claim:
		verb, w = "claim", w.micros(op.Every)
	case store.Delist:
		verb, id, w = "delist", url.QueryEscape(op.Lock), w.int64(int64(op.Due))
	default:
		return "echo", id, ""
	}
	return verb, id, string(w[:len(w)-1])
}

// words builds a list in which every item is followed by a space.
type words []byte

func (w words) text(s string) words { return append(append(w, s...), ' ') }

func (w words) int64(n int64) words { return append(strconv.AppendInt(w, n, 10), ' ') }

func (w words) int(n int) words { return w.int64(int64(n)) }

func (w words) micros(d time.Duration) words { return w.int64(d.Microseconds()) }

func (w words) flag(set bool) words {
	if set {
		return w.text("1")
	}
	return w.text("0")
}
