package httplock_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

const (
	chunked   = -1
	smallBody = 100
	largeBody = 1 << 20
)

var impatient = httplock.WithBodyTimeout(200 * time.Millisecond)

// stack is a protocol, and what stands between the server and the guard.
type stack struct {
	http2 bool
	// opaque hides the server's ResponseWriter, and so its read deadline.
	opaque      bool
	readTimeout time.Duration
}

type opaqueWriter struct {
	http.ResponseWriter
	http.Flusher
}

func onEveryStack(t *testing.T, test func(*testing.T, stack)) {
	t.Parallel()
	for name, s := range map[string]stack{
		"HTTP1": {}, "HTTP1 wrapped": {opaque: true}, "HTTP2": {http2: true}, "HTTP2 wrapped": {http2: true, opaque: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
}

// upload sends h a request that declares length, and nine bytes of its body.
// The writer sends more.
func (s stack) upload(t *testing.T, h http.Handler, length int64) (<-chan reply, io.WriteCloser) {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.opaque {
			w = opaqueWriter{w, w.(http.Flusher)}
		}
		h.ServeHTTP(w, r)
	}))
	server.EnableHTTP2, server.Config.ReadTimeout = s.http2, s.readTimeout
	server.StartTLS()
	t.Cleanup(server.Close)

	rest, more := io.Pipe()
	t.Cleanup(func() { _ = more.Close() })
	body := struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader("123456789"), rest), rest}
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, body)
	expect.OK(t, err)
	req.ContentLength = length
	done := make(chan reply, 1)
	go func() { done <- roundTripWith(server.Client(), req) }()
	return done, more
}

// reading is a handler that reads the body, reports how that ended, and answers nothing.
func reading() (http.Handler, <-chan error) {
	ended := make(chan error, 1)
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		defer r.Body.Close()
		_, err := io.Copy(io.Discard, r.Body)
		ended <- err
	}), ended
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want one that matches %v", got, want)
	}
}

func TestASilentUploadFailsItsReadAndFreesTheLock(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		locks := newLocks(t)
		for _, length := range []int64{largeBody, chunked} {
			h, ended := reading()
			done, _ := s.upload(t, httplock.New(locks, httplock.Fixed("x"), impatient)(h), length)
			wantError(t, testserver.Receive(t, ended), os.ErrDeadlineExceeded)
			testserver.Receive(t, done).wantProblem(t, http.StatusRequestTimeout, "")
		}
		hold(t, locks, "x", core.WithWait(testserver.Timeout))
	})
}

func TestAnUploadFailsItsReadWhenTheLeaseEnds(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		h, ended := reading()
		guard := httplock.New(newLocks(t), httplock.Fixed("x"), httplock.WithLock(core.WithTTL(time.Second)))
		done, _ := s.upload(t, guard(h), largeBody)
		wantError(t, testserver.Receive(t, ended), core.ErrExpired)
		testserver.Receive(t, done).wantProblem(t, http.StatusServiceUnavailable, "")
	})
}

func TestASilentUploadBlocksNeitherAReplyNorAClose(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		guard := httplock.New(newLocks(t), httplock.Fixed("x"), impatient)
		for _, closes := range []bool{false, true} {
			done, _ := s.upload(t, guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if closes {
					_ = r.Body.Close()
				}
				if err := http.NewResponseController(w).Flush(); err != nil {
					t.Error(err)
				}
			})), chunked)
			testserver.Receive(t, done).want(t, http.StatusOK)
		}
	})
}

func TestASmallSilentUploadNeverQueues(t *testing.T) {
	t.Parallel()
	h := httplock.New(newLocks(t), httplock.Fixed("x"), impatient)(unreached(t))
	rest, more := io.Pipe()
	defer more.Close()
	req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", rest)
	req.ContentLength = smallBody
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, req)
	reply{status: recorder.Code, header: recorder.Header(), body: recorder.Body.String()}.wantProblem(t, http.StatusRequestTimeout, "")
}

func TestTheBodyTimeoutDoesNotLengthenTheServersReadTimeout(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		h, ended := reading()
		s.readTimeout = 3 * time.Second
		s.upload(t, httplock.New(newLocks(t), httplock.Fixed("x"), httplock.WithBodyTimeout(time.Hour))(h), largeBody)
		wantError(t, testserver.Receive(t, ended), os.ErrDeadlineExceeded)
	})
}

func TestTimeBetweenReadsIsNoStall(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	guard := httplock.New(newLocks(t), httplock.Fixed("x"), httplock.WithBodyTimeout(timeout))
	done, more := stack{}.upload(t, guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, first := r.Body.Read(make([]byte, 1))
		work, cancel := context.WithTimeout(r.Context(), 3*timeout/2)
		defer cancel()
		<-work.Done()
		rest, err := io.ReadAll(r.Body)
		if err := errors.Join(first, err); err != nil {
			t.Error(err)
		}
		_, _ = w.Write(rest)
	})), chunked)
	expect.OK(t, more.Close())
	if got := testserver.Receive(t, done); got.body != "23456789" {
		t.Errorf("got %+v", got)
	}
}

func TestAConnectionIsReusedOnceItsBodyWasRead(t *testing.T) {
	t.Parallel()
	h, ended := reading()
	guard := httplock.New(newLocks(t), httplock.Fixed("x"))
	for _, size := range []int{0, smallBody, largeBody} {
		recorder := httptest.NewRecorder()
		guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(w, r)
			w.WriteHeader(http.StatusOK)
		})).ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(strings.Repeat("x", size))))
		expect.OK(t, testserver.Receive(t, ended))
		if got := recorder.Header().Get("Connection"); got != "" {
			t.Errorf("a body of %d bytes got Connection: %s", size, got)
		}
	}
}
