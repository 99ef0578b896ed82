package httplock

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/felixge/httpsnoop"
)

// watch returns a writer with all of w's abilities, and a flag that is set once
// the reply's status has been decided through it. beforeReply can still change
// the headers.
func watch(w http.ResponseWriter, beforeReply func()) (http.ResponseWriter, *atomic.Bool) {
	answered := new(atomic.Bool)
	prepare := func() {
		if !answered.Load() {
			beforeReply()
		}
	}
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) {
				if status >= http.StatusOK {
					prepare()
				}
				next(status)
				if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
					answered.Store(true)
				}
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) {
				prepare()
				answered.Store(true)
				return next(p)
			}
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) {
				prepare()
				n, err := next(src)
				if n > 0 { // a source that fails at once sends no status
					answered.Store(true)
				}
				return n, err
			}
		},
		Flush: func(next httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				prepare()
				answered.Store(true)
				next()
			}
		},
		Hijack: func(next httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buf, err := next()
				if err == nil {
					answered.Store(true)
				}
				return conn, buf, err
			}
		},
	}), answered
}
