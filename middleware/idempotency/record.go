package idempotency

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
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

// record is what is stored for a key. docs/idempotency.md describes its format.
type record struct {
	state       state
	attempt     string // a random id
	fingerprint fingerprint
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
	// To a release that knows only the exact fingerprint, the rest is part of the attempt's id.
	attempt := r.attempt
	if f := r.fingerprint; f.meaning != "" {
		attempt += "." + f.host + "." + f.meaning
	}
	return fmt.Sprintf("1 %s %s %s %d", r.state, attempt, r.fingerprint.exact, r.reply.status)
}

// body is the rest of the record, or nil if it has no reply.
func (r record) body() []byte {
	if r.state != done {
		return nil
	}
	var text bytes.Buffer
	_ = r.reply.header.Write(&text) // a Buffer takes everything
	text.WriteString("\r\n")
	text.Write(r.reply.body)
	return text.Bytes()
}

// decodeRecord keeps part of body.
func decodeRecord(head string, body []byte) (r record, err error) {
	if head == "" && len(body) == 0 {
		return r, nil
	}
	_, err = fmt.Sscanf(head, "1 %s %s %s %d", &r.state, &r.attempt, &r.fingerprint.exact, &r.reply.status)
	if err != nil || !slices.Contains(states, r.state) || r.state == done && (r.reply.status < 200 || r.reply.status > 999) {
		return r, fmt.Errorf("a record is damaged, or from a newer release: it starts with %.40q", head)
	}
	if parts := strings.Split(r.attempt, "."); len(parts) == 3 {
		r.attempt, r.fingerprint.host, r.fingerprint.meaning = parts[0], parts[1], parts[2]
	}
	if len(body) == 0 {
		return r, nil
	}
	unread := bytes.NewReader(body)
	text := bufio.NewReader(unread)
	header, err := textproto.NewReader(text).ReadMIMEHeader()
	if err != nil {
		return r, fmt.Errorf("a record's headers are damaged: %w", err)
	}
	r.reply.header, r.reply.body = http.Header(header), body[len(body)-unread.Len()-text.Buffered():]
	return r, nil
}
