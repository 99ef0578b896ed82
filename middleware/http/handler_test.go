package httplock_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

// expiring runs before under a short timed lock, and returns once that has expired.
func expiring(t *testing.T, before func(http.ResponseWriter)) http.Handler {
	t.Helper()
	guard := httplock.New(newLocks(t), httplock.Fixed("x"), httplock.WithLock(core.WithTTL(time.Second)))
	return guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if lease, ok := core.FromContext(r.Context()); !ok || lease.Token() <= 0 {
			t.Error("the context carries no lease")
		}
		before(w)
		<-r.Context().Done()
		if cause := context.Cause(r.Context()); !errors.Is(cause, core.ErrExpired) {
			t.Errorf("the context ended with %v", cause)
		}
	}))
}

func TestAHandlerThatFallsSilentAtExpiryIsNot200(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]func(http.ResponseWriter){
		"nothing":       func(http.ResponseWriter) {},
		"early hints":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) },
		"an empty copy": func(w http.ResponseWriter) { _, _ = io.Copy(w, iotest.ErrReader(io.ErrUnexpectedEOF)) },
		"headers": func(w http.ResponseWriter) {
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("Location", "/made")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := expiring(t, before)
			got := post(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Outer", "kept")
				h.ServeHTTP(w, r)
			})))
			got.wantProblem(t, http.StatusServiceUnavailable, "")
			if got.header.Get("X-Outer") != "kept" || got.header.Get("Location") != "" {
				t.Errorf("got headers %v", got.header)
			}
		})
	}
}

func TestAHandlersOwnAnswerStandsAfterExpiry(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		answer func(http.ResponseWriter)
		body   string
	}{
		"WriteHeader": {func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK) }, ""},
		"Write":       {func(w http.ResponseWriter) { _, _ = w.Write([]byte("a")) }, "a"},
		"WriteString": {func(w http.ResponseWriter) { _, _ = io.WriteString(w, "a") }, "a"},
		"ReadFrom":    {func(w http.ResponseWriter) { _, _ = io.CopyN(w, strings.NewReader("a"), 1) }, "a"},
		"Flush":       {func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := post(t, serve(t, expiring(t, tc.answer)))
			if got.want(t, http.StatusOK); got.body != tc.body {
				t.Errorf("got body %q, want %q", got.body, tc.body)
			}
		})
	}
}

func TestAForcedUnlockInterruptsTheHandler(t *testing.T) {
	t.Parallel()
	locks, g := newLocks(t), newGate()
	done := start(t.Context(), http.MethodPost, serve(t, httplock.New(locks, httplock.Fixed("x"))(g)), nil)
	testserver.Receive(t, g.entered)
	_, err := locks.ForceUnlock(t.Context(), "x")
	expect.OK(t, err)
	testserver.Receive(t, done).wantProblem(t, http.StatusServiceUnavailable, "")
}

func TestEveryWayOutOfAHandlerFreesTheLock(t *testing.T) {
	t.Parallel()
	for name, exit := range map[string]func(http.ResponseWriter){
		"return": func(http.ResponseWriter) {},
		"panic":  func(http.ResponseWriter) { panic("boom") },
		"abort":  func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"Goexit": func(http.ResponseWriter) { runtime.Goexit() },
		"hijack": func(w http.ResponseWriter) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_ = conn.Close()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			locks := newLocks(t)
			got := post(t, serve(t, httplock.New(locks, httplock.Fixed("x"))(
				http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { exit(w) }))))
			if (got.err == nil) != (name == "return") {
				t.Errorf("the client got %v", got)
			}
			hold(t, locks, "x", core.WithWait(testserver.Timeout))
		})
	}
}

func TestTheLockOutlastsAHangUpUntilTheHandlerReturns(t *testing.T) {
	t.Parallel()
	locks, g, finish := newLocks(t), newGate(), make(chan struct{})
	url := serve(t, httplock.New(locks, httplock.Fixed("x"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.ServeHTTP(w, r)
		g.entered <- "cancelled"
		<-finish
	})))
	ctx, hangUp := context.WithCancel(t.Context())
	start(ctx, http.MethodPost, url, nil)
	testserver.Receive(t, g.entered)
	hangUp()
	testserver.Receive(t, g.entered)
	if _, err := locks.TryAcquire(t.Context(), "x"); !errors.Is(err, core.ErrBusy) {
		t.Errorf("TryAcquire under the running handler: %v", err)
	}
	close(finish)
	hold(t, locks, "x", core.WithWait(testserver.Timeout))
}

func TestFlushingHijackingAndTheResponseControllerWork(t *testing.T) {
	t.Parallel()
	guard, mux, seen := httplock.New(newLocks(t), httplock.Route()), http.NewServeMux(), make(chan struct{})
	mux.Handle("/stream", guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		rc, later := http.NewResponseController(w), time.Now().Add(time.Hour)
		if err := errors.Join(rc.SetReadDeadline(later), rc.SetWriteDeadline(later), rc.EnableFullDuplex()); err != nil {
			t.Error(err)
		}
		w.(http.Flusher).Flush()
		<-seen
	})))
	mux.Handle("/hijack", guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := w.(http.Hijacker).Hijack()
		if err == nil {
			_, err = io.WriteString(conn, "HTTP/1.1 202 Accepted\r\n\r\n")
			err = errors.Join(err, conn.Close())
		}
		if err != nil {
			t.Error(err)
		}
	})))
	url := serve(t, mux)

	post(t, url+"/hijack").want(t, http.StatusAccepted)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/stream", nil)
	expect.OK(t, err)
	resp, err := client.Do(req) // returns only because of the flush
	close(seen)
	expect.OK(t, err)
	expect.OK(t, resp.Body.Close())
}

func TestTheHandlerGetsTheWholeBodyOrItsError(t *testing.T) {
	t.Parallel()
	echo := httplock.New(newLocks(t), httplock.Fixed("x"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		_, _ = w.Write(body)
	}))
	url := serve(t, echo)
	for _, size := range []int{0, 10, 256 << 10, 1 << 20} {
		sent := strings.Repeat("x", size)
		for _, body := range []io.Reader{strings.NewReader(sent), io.MultiReader(strings.NewReader(sent))} {
			if got := testserver.Receive(t, start(t.Context(), http.MethodPost, url, body)); got.body != sent {
				t.Errorf("sent %d bytes as %T, got back %d, error %v", size, body, len(got.body), got.err)
			}
		}
	}
	limited := serve(t, http.MaxBytesHandler(echo, 4))
	testserver.Receive(t, start(t.Context(), http.MethodPost, limited, strings.NewReader("too long"))).want(t, http.StatusRequestEntityTooLarge)
}

func TestUploadsLeaveNoTemporaryFiles(t *testing.T) {
	t.Parallel()
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	file, err := parts.CreateFormFile("file", "a.txt")
	expect.OK(t, err)
	_, err = io.WriteString(file, "too large for memory")
	expect.OK(t, errors.Join(err, parts.Close()))
	req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", &form)
	req.Header.Set("Content-Type", parts.FormDataContentType())

	var path string
	httplock.New(newLocks(t), httplock.Fixed("x"))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		expect.OK(t, r.ParseMultipartForm(1))
		upload, _, err := r.FormFile("file")
		expect.OK(t, err)
		path = upload.(*os.File).Name()
		expect.OK(t, upload.Close())
	})).ServeHTTP(httptest.NewRecorder(), req)
	if _, err := os.Stat(path); path == "" || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the upload %q is still there: %v", path, err)
	}
}
