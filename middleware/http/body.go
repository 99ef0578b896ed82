package httplock

import (
	"io"
	"net/http"
)

// maxReadAhead bounds the memory that a waiting request's body takes.
const maxReadAhead = 256 << 10

// readAhead reads a small body before its request joins the line. Over HTTP/1,
// net/http only notices a hang-up once the body has been read to its end, so the
// request of a client that left would otherwise keep its place, and run.
//
// It leaves alone a body that the client may hold back until the handler speaks:
// one of unknown length, or one that waits for 100 Continue.
func (u *upload) readAhead(r *http.Request) {
	small := r.ContentLength > 0 && r.ContentLength <= maxReadAhead
	if r.ProtoMajor != 1 || u.drained.Load() || !small || r.Header.Get("Expect") != "" {
		return
	}
	// Outer middleware may have swapped in a longer body, by decompressing it.
	// The handler gets an error when it has read up to it.
	_, _ = u.ahead.ReadFrom(io.LimitReader(readerFunc(u.readSource), maxReadAhead+1))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// skipUnreadBody is called before a reply starts. To reuse an HTTP/1 connection,
// net/http first reads the rest of the body, and a silent client would block the
// handler's write. It skips that read if the connection is to be closed.
func (u *upload) skipUnreadBody(header http.Header, r *http.Request) {
	if r.ProtoMajor == 1 && !u.drained.Load() {
		header.Set("Connection", "close")
	}
}
