// Command http sends concurrent deposits for one account to two web servers,
// first without a lock, which loses updates, and then with one.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

const deposits = 20

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	// The handler reads, works and writes, as one that uses a database would.
	var balance atomic.Int64
	deposit := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		before := balance.Load()
		time.Sleep(20 * time.Millisecond)
		balance.Store(before + 1)
	})

	// Each server has a lock client of its own, as separate processes would.
	var servers []string
	for range 2 {
		locks, err := core.New(rdb)
		if err != nil {
			return err
		}
		defer locks.Close()

		guard := httplock.New(locks, httplock.Prefix("account:", httplock.PathValue("id")))
		mux := http.NewServeMux()
		mux.Handle("POST /unlocked/accounts/{id}/deposits", deposit)
		mux.Handle("POST /locked/accounts/{id}/deposits", guard(deposit))

		server := httptest.NewServer(mux)
		defer server.Close()
		servers = append(servers, server.URL)
	}

	fmt.Fprintf(out, "%d deposits of 1 at once, on %d servers\n", deposits, len(servers))
	for _, route := range []string{"unlocked", "locked"} {
		balance.Store(0)
		began := time.Now()
		var requests errgroup.Group
		for i := range deposits {
			requests.Go(func() error { return post(ctx, servers[i%len(servers)]+"/"+route+"/accounts/7/deposits") })
		}
		if err := requests.Wait(); err != nil {
			return err
		}
		fmt.Fprintf(out, "%-9s balance %d, after %v\n", route+":", balance.Load(), time.Since(began).Round(time.Millisecond))
	}
	return nil
}

func post(ctx context.Context, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("POST %s: %s", url, resp.Status)
	}
	return nil
}
