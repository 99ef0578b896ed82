package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
)

type serving struct {
	URL string `json:"url"`
}

func (a *app) dashboard() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve the web dashboard to this machine",
		Long: `Serve the web dashboard to this machine.

It has no login, so it listens on loopback only. From elsewhere, use an SSH
tunnel, or mount the handler behind your application's own login.`,
		Args: cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:7117", "the loopback `address` to listen on")
	unlock := cmd.Flags().Bool("allow-unlock", false, "let the page evict a lock's holders")
	var jobs jobFlags
	jobs.addTo(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !isLoopback(*listen) {
			return errors.New("--listen must be a loopback address, such as 127.0.0.1:7117")
		}
		return jobs.check()
	}
	cmd.RunE = a.connectedWith(&jobs, func(ctx context.Context, locks *core.Client, _ []string) error {
		var options []dashboard.Option
		if *unlock {
			options = append(options, dashboard.WithUnlock())
		}
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			return err
		}
		defer listener.Close()
		err = output(a, serving{"http://" + listener.Addr().String() + "/"}, func(w io.Writer, s serving) {
			fmt.Fprintln(w, "The dashboard is at", s.URL)
		})
		if err != nil {
			return err
		}
		server := &http.Server{Handler: localOnly(dashboard.New(locks, options...)), ReadHeaderTimeout: 10 * time.Second}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return cmd
}

// localOnly refuses a page of another site whose name was pointed at loopback.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback(r.Host) {
			http.Error(w, "The dashboard answers only to localhost.", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}
