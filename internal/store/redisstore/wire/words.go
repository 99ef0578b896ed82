package wire

import (
	"net/url"
	"strconv"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// words builds a list in which every item is followed by a space.
type words []byte

func (w words) end() string { return string(w[:len(w)-1]) }

func (w words) text(s string) words { return append(append(w, s...), ' ') }

func (w words) escaped(s string) words { return w.text(url.QueryEscape(s)) }

func (w words) int64(n int64) words { return append(strconv.AppendInt(w, n, 10), ' ') }

func (w words) int(n int) words { return w.int64(int64(n)) }

func (w words) micros(d time.Duration) words { return w.int64(d.Microseconds()) }

// line puts a newline in place of the last space.
func (w words) line() words {
	w[len(w)-1] = '\n'
	return w
}

func (w words) rate(r store.Rate) words { return w.micros(r.Interval).int(r.Burst) }

func (w words) flag(set bool) words {
	if set {
		return w.text("1")
	}
	return w.text("0")
}

func (w words) time(t store.Time) words { return w.int64(int64(t)) }

func (w words) letter(b byte) words { return append(w, b, ' ') }

// terms adds those that are stored as they are, and a newline.
func (w words) terms(t store.Terms) words {
	return w.micros(t.Liveness).micros(t.TTL).int(t.Weight).int(t.Limit).text(t.Client).text(t.Job).text(t.About).line()
}
