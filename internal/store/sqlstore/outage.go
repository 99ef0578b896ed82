package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/store"
)

// In an outage, callers may run without locks that other clients hold. So it takes evidence
// that the server cannot be reached. A connection that ends or hangs is none, since it may be
// the only one, or wait behind others. The store then tries a new connection, and that decides.

// isReachable reports whether the server answers a new connection, if only to refuse it. It is
// taken to do so if the connection fails or hangs in the application's own code.
func (s *Store) isReachable(ctx context.Context) bool {
	if isEmbedded(s.sql.Database) {
		return true
	}
	ctx, inHook := watchHooks(ctx)
	_, err := bounded.Call(ctx, func() (struct{}, error) { // a hook may ignore its context
		conn, err := s.sql.Dial(ctx)
		if err == nil {
			conn.Close(true)
		}
		return struct{}{}, err
	})
	if err == nil || inHook.Load() {
		return true
	}
	failure := classify(s.sql, err)
	return ctx.Err() == nil && failure != Outage && failure != Disconnection
}

// limit returns a context that ends at the call timeout, when the dispatcher takes silence for
// an outage. If the server answers otherwise, it ends before that, and its cause is a refusal.
func (s *Store) limit(parent context.Context) (context.Context, context.CancelFunc) {
	timeout := s.config.Dispatch.Timeout
	probeAfter, refuseAfter := timeout/3, timeout/6*5
	refuseAt := time.Now().Add(refuseAfter)
	timed, cancel := context.WithTimeout(parent, timeout)
	ctx, refuse := context.WithCancelCause(timed)
	watch := time.AfterFunc(probeAfter, func() {
		probe, stop := context.WithDeadline(ctx, refuseAt)
		defer stop()
		answers := s.answers.Load()
		reachable := s.isReachable(probe)
		<-probe.Done()
		if reachable || s.answers.Load() > answers {
			refuse(s.stalled(refuseAfter))
		}
	})
	return ctx, func() {
		watch.Stop()
		cancel()
	}
}

func (s *Store) stalled(d time.Duration) store.TransientError {
	text := fmt.Sprintf("%s is there, but has not served the request in %v", s.sql.Name(), d)
	if s.sql.IsPoolFull() {
		text += ", and every connection of the pool is in use"
	}
	return store.TransientError(text)
}

// ClassifyUncoded is [Database.Classify] for an error that has no code from the server.
func ClassifyUncoded(err error) Failure {
	switch text := err.Error(); {
	case isFromNetwork(err):
		return Disconnection
	case strings.Contains(text, "tls: "), strings.Contains(text, "x509: "):
		return Refusal
	default: // such as a pool that the program has closed
		return Exhaustion
	}
}

// isFromNetwork reports whether err says that a connection ended, timed out or could not be
// made. Of a driver's tries at several addresses, all must say so.
func isFromNetwork(err error) bool {
	switch err := err.(type) { //nolint:errorlint // errors.As would be content with one of the tries
	case nil, *url.Error: // the second is from a service that gives credentials
		return false
	case *net.DNSError:
		return true
	case *net.OpError:
		isLocal := errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, os.ErrPermission)
		return !isLocal && !strings.HasSuffix(err.Op, " error") // as crypto/tls names its alerts
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(err.Unwrap(), func(err error) bool { return !isFromNetwork(err) })
	default:
		return slices.Contains(endings, err.Error()) || isFromNetwork(errors.Unwrap(err))
	}
}

// endings are the texts of the errors for a connection that has ended. They are not values,
// so that no driver is imported.
var endings = []string{
	io.EOF.Error(), io.ErrUnexpectedEOF.Error(), net.ErrClosed.Error(), os.ErrDeadlineExceeded.Error(),
	context.DeadlineExceeded.Error(), context.Canceled.Error(), driver.ErrBadConn.Error(), sql.ErrConnDone.Error(),
	"conn closed",                          // pgx
	"invalid connection", "bad connection", // go-sql-driver
}
