package httplock

import (
	"bytes"
	"io"
	"net/http"
)

// maxReadAhead bounds the memory that a waiting request's body takes.
const maxReadAhead = 256 << 10

// readAhead reads a small body before its request joins the line, and returns a
// stand-in for it. Over HTTP/1, net/http only notices a hang-up once the body has
// been read to its end, so the request of a client that left would otherwise
// keep its place, and run.
//
// It leaves alone a body that the client may hold back until the handler speaks:
// one of unknown length, or one that waits for 100 Continue.
func readAhead(r *http.Request) io.ReadCloser {
	small := r.ContentLength > 0 && r.ContentLength <= maxReadAhead
	if r.ProtoMajor != 1 || r.Body == nil || !small || r.Header.Get("Expect") != "" {
		return r.Body
	}
	// Outer middleware may have swapped in a longer body, by decompressing it.
	head, err := io.ReadAll(io.LimitReader(r.Body, maxReadAhead+1))
	var rest io.Reader = r.Body
	if err != nil {
		rest = failedReader{err}
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), rest), r.Body}
}

type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

// removeUploads deletes the temporary files of a form that was parsed on a copy
// of the request. net/http does so only for the original.
func removeUploads(copied, original *http.Request) {
	if form := copied.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll() // as net/http does: there is nobody to tell
	}
}
