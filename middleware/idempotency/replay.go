package idempotency

import (
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// trailerPrefix marks a trailer among a stored reply's headers.
const trailerPrefix = "Qlock-Trailer-"

// replay sends a stored reply to the sender of r. It changes nothing in the reply, which copies share.
func (p reply) replay(w http.ResponseWriter, r *http.Request) {
	header, trailers := w.Header(), http.Header{}
	for name, values := range p.header {
		if trailer, ok := strings.CutPrefix(name, trailerPrefix); ok {
			header.Add("Trailer", trailer)
			trailers[trailer] = slices.Clone(values)
		} else {
			header[name] = slices.Clone(values)
		}
	}
	header.Set("Idempotent-Replayed", "true")
	body := io.Reader(bytes.NewReader(p.body))
	if strings.EqualFold(p.header.Get("Content-Encoding"), "gzip") && !acceptsGzip(r.Header) {
		if plain, err := gzip.NewReader(bytes.NewReader(p.body)); err == nil {
			body = plain
			header.Del("Content-Encoding")
			header.Del("Content-Length")
		}
	}
	w.WriteHeader(p.status)
	_, _ = io.Copy(w, body) // the client may have left
	maps.Copy(header, trailers)
}

func acceptsGzip(header http.Header) bool {
	accepted := map[string]bool{}
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(header.Values("Accept-Encoding"), ",")), ",") {
		coding, parameter, _ := strings.Cut(item, ";")
		weight, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(parameter), "q="), 64)
		accepted[strings.TrimSpace(coding)] = err != nil || weight > 0
	}
	if named, ok := accepted["gzip"]; ok {
		return named
	}
	return accepted["*"]
}

// withReplayableEncoding returns a copy of a request's header that accepts no encoding but gzip. A
// retry may accept less than the first request did, and only gzip can then be undone.
func withReplayableEncoding(header http.Header) http.Header {
	narrowed := header.Clone()
	if narrowed.Del("Accept-Encoding"); acceptsGzip(header) {
		narrowed.Set("Accept-Encoding", "gzip")
	}
	return narrowed
}
