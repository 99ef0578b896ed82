package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// Serve answers on a loopback port until ctx ends, and first prints the address
// of path. Port 0 picks a free one.
func Serve(ctx context.Context, out io.Writer, port int, path string, handler http.Handler) error {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	// Naming the hosts keeps out another site whose name points at loopback.
	mux.Handle("127.0.0.1"+path, handler)
	mux.Handle("localhost"+path, handler)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintf(out, "Serving http://%s%s until you press Ctrl-C.\n", listener.Addr(), path)
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Pause waits for d, or until ctx ends.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
