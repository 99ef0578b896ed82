package wire

import (
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// fields reads a line's items in turn, and remembers if any was malformed.
type fields struct {
	rest string
	bad  bool
}

func (f *fields) text() (item string) {
	item, f.rest, _ = strings.Cut(f.rest, " ")
	return item
}

// flag reads a last item, which is false if it is left out.
func (f *fields) flag() bool { return f.text() == "1" }

func (f *fields) escaped() string {
	text, err := url.QueryUnescape(f.text())
	f.bad = f.bad || err != nil
	return text
}

func (f *fields) letter() byte {
	item := f.text()
	if len(item) != 1 {
		f.bad = true
		return 0
	}
	return item[0]
}

// upTo reads a number from 0 to most, which is at most 2^53. With strconv, reading numbers was an
// eighth of the module's work.
func (f *fields) upTo(most int64) (n int64) {
	rest, i := f.rest, 0
	for ; i < len(rest) && rest[i]-'0' <= 9 && n <= most; i++ {
		n = 10*n + int64(rest[i]-'0')
	}
	if i == 0 || n > most || i < len(rest) && rest[i] != ' ' {
		f.bad = true
		f.text()
		return 0
	}
	f.rest = rest[min(i+1, len(rest)):]
	return n
}

// Lua's numbers are exact up to 2^53, which in microseconds also fits a Duration.
func (f *fields) int64() int64 { return f.upTo(1 << 53) }

func (f *fields) int() int { return int(f.upTo(math.MaxInt32)) }

func (f *fields) time() store.Time { return store.Time(f.int64()) }

func (f *fields) micros() time.Duration { return time.Duration(f.int64()) * time.Microsecond }

// span reads a duration that a deadline can be made from.
func (f *fields) span() time.Duration {
	return time.Duration(f.upTo(2*store.MaxDuration.Microseconds())) * time.Microsecond
}

func (f *fields) rate() store.Rate { return store.Rate{Interval: f.span(), Burst: f.int()} }

// word reads a text that may be stored.
func (f *fields) word() string {
	item := f.text()
	f.bad = f.bad || !isWord(item)
	return item
}

// isWord reports whether text has nothing that separates the items, lines or texts of a reply.
func isWord(text string) bool {
	for i := range len(text) {
		if text[i] <= ' ' {
			return false
		}
	}
	return true
}

// terms reads what [words.terms] has written, without the newline.
func (f *fields) terms() store.Terms {
	t := store.Terms{Liveness: f.span(), TTL: f.span(), Weight: f.int(), Limit: f.int(), Client: f.word(), Job: f.word(), About: f.word()}
	f.bad = f.bad || t.Weight == 0 || t.Client == "" || f.rest != ""
	return t
}
