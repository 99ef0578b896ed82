package idempotency

import (
	"bufio"
	"context"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/bounded"
)

// redisTimeout bounds each call, whatever the client's own settings.
const redisTimeout = 3 * time.Second

var (
	//go:embed swap.lua
	swapSource string
	swapScript = redis.NewScript(swapSource)
)

// state is how far the request with a key has come.
type state string

const (
	absent    state = ""
	started   state = "started"   // its handler may be running
	done      state = "done"      // its reply is in the record
	oversized state = "oversized" // only its status is
	unknown   state = "unknown"   // it was interrupted
	// A free key may be used again. Its record stays for a while, so that a late copy of
	// the attempt's first write finds a change.
	free state = "free"
)

var states = []state{started, done, oversized, unknown, free}

// record is what Redis has for a key. docs/idempotency.md describes its format.
type record struct {
	state       state
	attempt     string // a random id
	fingerprint string
	reply       reply
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// in returns the record of r's attempt in another state, without a reply.
func (r record) in(s state) record {
	return record{state: s, attempt: r.attempt, fingerprint: r.fingerprint}
}

// head is the record's first line, which differs with each write.
func (r record) head() string {
	if r.state == absent {
		return ""
	}
	return fmt.Sprintf("1 %s %s %s %d", r.state, r.attempt, r.fingerprint, r.reply.status)
}

func (r record) encode() string {
	var text strings.Builder
	text.WriteString(r.head())
	if r.state == done {
		text.WriteString("\n")
		_ = r.reply.header.Write(&text) // a Builder takes everything
		text.WriteString("\r\n")
		text.Write(r.reply.body)
	}
	return text.String()
}

func decodeRecord(raw string) (r record, err error) {
	if raw == "" {
		return r, nil
	}
	head, rest, hasReply := strings.Cut(raw, "\n")
	_, err = fmt.Sscanf(head, "1 %s %s %s %d", &r.state, &r.attempt, &r.fingerprint, &r.reply.status)
	if err != nil || !slices.Contains(states, r.state) || r.state == done && (r.reply.status < 200 || r.reply.status > 999) {
		return r, fmt.Errorf("a record is damaged, or from a newer release: it starts with %.40q", head)
	}
	if !hasReply {
		return r, nil
	}
	text := bufio.NewReader(strings.NewReader(rest))
	header, err := textproto.NewReader(text).ReadMIMEHeader()
	if err != nil {
		return r, fmt.Errorf("a record's headers are damaged: %w", err)
	}
	r.reply.header = http.Header(header)
	r.reply.body, err = io.ReadAll(text)
	return r, err
}

func (g *guard) read(ctx context.Context, id string) (record, error) {
	return g.swap(ctx, id, record{})
}

// swap stores next if the key's record is one of expected, and returns the record that it then
// has. After an error it may still take effect. A second copy does no harm, since no record's
// first line ever comes back.
func (g *guard) swap(ctx context.Context, id string, next record, expected ...record) (record, error) {
	ttl := g.config.ttl
	switch next.state {
	case free:
		ttl = 10 * time.Minute
	case started: // it must outlast its handler, and the lock of a crashed one
		ttl = max(ttl, time.Hour)
	default:
	}
	args := []any{next.encode(), ttl.Milliseconds()}
	for _, r := range expected {
		args = append(args, r.head())
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	raw, err := bounded.Call(ctx, func() (string, error) {
		return swapScript.Run(ctx, g.rdb, []string{g.locks.Prefix() + ":i:" + id}, args...).Text()
	})
	if err != nil {
		return record{}, fmt.Errorf("reach the record in Redis: %w", err)
	}
	return decodeRecord(raw)
}
