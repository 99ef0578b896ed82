package httplock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/core"
)

const (
	// maxRead bounds the buffer through which a body is read.
	maxRead = 64 << 10
	// interruptTimeout bounds the wait for a read that was told to stop. It goes
	// on if outer middleware swapped in a body that does not read the connection.
	interruptTimeout = time.Second
)

// stalledError is the failure of a body that brought nothing for that long.
type stalledError time.Duration

func (e stalledError) Error() string {
	return fmt.Sprintf("httplock: the request's body made no progress for %v", time.Duration(e))
}

// Unwrap makes the error match the one that a server's ReadTimeout causes.
func (stalledError) Unwrap() error { return os.ErrDeadlineExceeded }

// upload stands in for a request's body, so that a silent client cannot keep a
// handler, and with it the lock, waiting. It fails for good once the client has
// sent nothing for the timeout, or the lease has ended.
//
// A read deadline cannot do this alone: a wrapped ResponseWriter may hide it,
// and it would replace the server's or the handler's own. So the source is
// called on another goroutine, which the caller can leave behind.
type upload struct {
	source  io.ReadCloser
	timeout time.Duration   // 0 for none
	lease   context.Context // never ends until the lock is granted

	ahead   bytes.Buffer // read from source, and not yet by the handler
	buf     []byte       // source reads into this, since it may outlive the caller's slice
	end     error        // what source returned last, if not nil
	drained atomic.Bool  // source gave io.EOF

	mu      sync.Mutex
	w       http.ResponseWriter // nil once the request is over
	failure error
}

func newUpload(w http.ResponseWriter, source io.ReadCloser, timeout time.Duration) *upload {
	u := &upload{source: source, timeout: timeout, lease: context.Background(), w: w}
	u.drained.Store(source == nil || source == http.NoBody)
	return u
}

// bodyUnder returns the body for a handler that runs with ctx.
func (u *upload) bodyUnder(ctx context.Context) io.ReadCloser {
	if u.source == nil || u.source == http.NoBody {
		return u.source
	}
	if lease, ok := core.FromContext(ctx); ok {
		u.lease = lease.Context()
	}
	return u
}

// Read implements [io.Reader].
func (u *upload) Read(p []byte) (int, error) {
	if err := u.err(); err != nil {
		return 0, err
	}
	if u.ahead.Len() > 0 {
		return u.ahead.Read(p)
	}
	return u.readSource(p)
}

func (u *upload) readSource(p []byte) (int, error) {
	if u.end != nil {
		return 0, u.end
	}
	size := min(len(p), maxRead)
	if len(u.buf) < size {
		u.buf = make([]byte, size)
	}
	buf := u.buf[:size]
	n, err := u.await(func() (int, error) { return u.source.Read(buf) })
	if u.end = err; errors.Is(err, io.EOF) {
		u.drained.Store(true)
	}
	return copy(p, buf[:n]), err
}

// Close implements [io.Closer]. Over HTTP/1 closing a body reads the rest of
// it, so that can stall too.
func (u *upload) Close() error {
	if u.drained.Load() {
		return u.source.Close()
	}
	if err := u.err(); err != nil {
		return err // the server closes it, after the lock is released
	}
	_, err := u.await(func() (int, error) { return 0, u.source.Close() })
	return err
}

// await returns what call returns, unless the upload fails first.
func (u *upload) await(call func() (int, error)) (int, error) {
	var result struct {
		n        int
		err      error
		panicked any
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { result.panicked = recover() }()
		result.n, result.err = call()
	}()
	var stalled <-chan time.Time
	if u.timeout > 0 {
		timer := time.NewTimer(u.timeout)
		defer timer.Stop()
		stalled = timer.C
	}

	var cause error
	select {
	case <-done:
		if result.panicked != nil {
			panic(result.panicked) // net/http recovers only on the handler's goroutine
		}
		return result.n, result.err
	case <-stalled:
		cause = stalledError(u.timeout)
	case <-u.lease.Done():
		cause = context.Cause(u.lease)
	}
	if u.interrupt(cause) {
		select {
		case <-done:
		case <-time.After(interruptTimeout):
		}
	}
	return 0, cause
}

// interrupt fails the upload, and reports whether the server will end the read
// in progress. If not, that read ends with the request.
func (u *upload) interrupt(cause error) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.failure = cause
	return u.w != nil && http.NewResponseController(u.w).SetReadDeadline(time.Unix(1, 0)) == nil
}

// err returns why the body can no longer be read, or nil.
func (u *upload) err() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.failure != nil {
		return u.failure
	}
	return context.Cause(u.lease)
}

func (u *upload) stalled() bool {
	_, ok := errors.AsType[stalledError](u.err())
	return ok
}

// finish keeps a reader that outlives the handler from using the ResponseWriter.
func (u *upload) finish() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.w = nil
}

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
