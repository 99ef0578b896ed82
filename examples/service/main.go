// Command service is a small payment service on one database, with no Redis. Its locks, its
// idempotent replies, its cache and its ordered River jobs all live beside its own tables. It
// sends itself payments, each twice at once, and prints what came of them. It needs no server.
//
//	go run ./examples/service [-postgres URL]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	"github.com/queuedlock/qlock/examples/internal/tempdb"
)

func main() {
	postgresURL := flag.String("postgres", "", tempdb.FlagUsage)
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *postgresURL); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, postgresURL string) error {
	if postgresURL != "" {
		db, err := tempdb.Postgres(ctx, postgresURL)
		if err != nil {
			return err
		}
		return serve(ctx, out, db)
	}
	db, err := tempdb.SQLite(ctx)
	if err != nil {
		return err
	}
	return serve(ctx, out, db)
}

func serve[TTx any](ctx context.Context, out io.Writer, db *tempdb.DB[TTx]) error {
	defer db.Close()
	locks, err := core.Open(db.Backend, core.WithSlog(tempdb.Logger))
	if err != nil {
		return err
	}
	defer locks.Close()

	var failed atomic.Bool
	s, err := newService(ctx, db, locks, func(_ string, cents int) error {
		if cents == 20 && !failed.Swap(true) {
			return errors.New("the provider is down")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.jobs.Start(ctx); err != nil {
		return err
	}
	defer func() { _ = s.jobs.Stop(ctx) }()
	server := httptest.NewServer(s.routes())
	defer server.Close()

	if err := sendPayments(ctx, out, server.URL); err != nil {
		return err
	}
	var payments int
	err = db.SQL.QueryRowContext(ctx, `SELECT count(*) FROM payments`).Scan(&payments)
	fmt.Fprintln(out, "Payments made:", payments)
	return err
}

// sendPayments plays the customers.
func sendPayments(ctx context.Context, out io.Writer, server string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	customers := []string{"customer-7", "customer-8"}
	fmt.Fprintln(out, "Each payment is sent twice at once. The provider fails once, after the payment and its job are written.")
	for i, cents := range []string{"100", "20", "3"} {
		for _, customer := range customers {
			var replies [2]string
			var copies errgroup.Group
			for n := range replies {
				copies.Go(func() (err error) {
					replies[n], err = demo.Send(ctx, http.MethodPost, server+"/payments", customer, strconv.Itoa(i), cents)
					return err
				})
			}
			if err := copies.Wait(); err != nil {
				return err
			}
			fmt.Fprintf(out, "  %s: %s\n", customer, strings.Join(replies[:], "; "))
		}
	}
	for _, customer := range customers {
		// The jobs run in the background, and each deletes the cached statement.
		for ; ; time.Sleep(20 * time.Millisecond) {
			totals, err := demo.Send(ctx, http.MethodGet, server+"/statement", customer, "", "")
			if err != nil {
				return err
			}
			if strings.HasSuffix(totals, "123]") {
				fmt.Fprintf(out, "Running totals of %s: %s\n", customer, strings.TrimPrefix(totals, "200 "))
				break
			}
		}
	}
	return nil
}
