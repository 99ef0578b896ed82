package idempotency

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// unstored are the headers that belong to one client, one connection or one moment.
var unstored = []string{"Set-Cookie", "Connection", "Keep-Alive", "Transfer-Encoding", "Trailer", "Upgrade", "Date"}

// controlBytes are those that Go writes in a header, but refuses to read back.
var controlBytes = regexp.MustCompile(`[\x00-\x08\x0a-\x1f\x7f]`)

// recorder holds a reply back until it is stored, so that a client that is slow or gone
// cannot keep it from that. One that outgrows the limit is passed through, unless all are held.
type recorder struct {
	client   http.ResponseWriter
	limit    int
	holdsAll bool
	header   http.Header // as the handler sees it

	status  int         // 0 until the handler has set one
	written http.Header // as it was then
	body    bytes.Buffer
	length  int // of the body, with what has been passed through
	passing bool
}

func newRecorder(client http.ResponseWriter, limit int) *recorder {
	return &recorder{client: client, limit: limit, header: client.Header().Clone()}
}

func (r *recorder) Header() http.Header { return r.header }

// WriteHeader drops informational replies, such as 103.
func (r *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprint("invalid WriteHeader code ", status)) // as net/http does, but before it is stored
	}
	if r.status == 0 && status >= http.StatusOK {
		r.status, r.written = status, r.header.Clone()
	}
}

// Write reports no error, since a handler that gave up would leave its work half done.
func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.length += len(p); r.length > r.limit && !r.holdsAll {
		r.pass()
	}
	if r.passing {
		_, _ = r.client.Write(p)
	} else {
		r.body.Write(p)
	}
	return len(p), nil
}

// Flush has an effect only on a reply that is passed through.
func (r *recorder) Flush() {
	if r.WriteHeader(http.StatusOK); r.passing {
		_ = http.NewResponseController(r.client).Flush()
	}
}

// SetWriteDeadline is for [http.ResponseController]. There is no Unwrap, which would let
// a handler hijack the connection and reply unrecorded.
func (r *recorder) SetWriteDeadline(deadline time.Time) error {
	return http.NewResponseController(r.client).SetWriteDeadline(deadline)
}

// pass sends what has been held back.
func (r *recorder) pass() {
	if r.passing {
		return
	}
	r.passing = true
	clear(r.client.Header())
	maps.Copy(r.client.Header(), r.written)
	r.client.WriteHeader(r.status)
	if r.body.Len() > 0 {
		_, _ = r.client.Write(r.body.Bytes())
	}
}

// send ends the reply.
func (r *recorder) send() {
	r.pass()
	maps.Copy(r.client.Header(), r.header) // by now only trailers count
}

// reply returns what to store, and its size. It leaves out the
// headers of middlewares further out, which set their own on a replay.
func (r *recorder) reply() (_ reply, size int) {
	own := http.Header{}
	keep := func(name string, values []string) {
		for _, value := range values {
			own[name] = append(own[name], controlBytes.ReplaceAllString(value, " "))
			size += len(name) + len(value)
		}
	}
	trailers := r.trailers()
	for name, values := range r.written {
		if !slices.Contains(unstored, http.CanonicalHeaderKey(name)) && !slices.Equal(values, r.client.Header()[name]) && trailers[name] == nil {
			keep(name, values)
		}
	}
	for name, values := range trailers {
		if !slices.Contains(unstored, name) {
			keep(trailerPrefix+name, values)
		}
	}
	return reply{r.status, own, r.body.Bytes()}, size + r.length
}

// trailers returns those that the handler has declared, or set with [http.TrailerPrefix].
func (r *recorder) trailers() http.Header {
	trailers := http.Header{}
	for name := range strings.SplitSeq(strings.Join(r.written.Values("Trailer"), ","), ",") {
		if values := r.header.Values(strings.TrimSpace(name)); values != nil {
			trailers[http.CanonicalHeaderKey(strings.TrimSpace(name))] = values
		}
	}
	for name, values := range r.header {
		if name, ok := strings.CutPrefix(name, http.TrailerPrefix); ok {
			trailers[http.CanonicalHeaderKey(name)] = values
		}
	}
	return trailers
}
