// Command idempotency sends one payment six times at once, to two web servers. It is
// charged once, and every client gets that receipt.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

func main() { demo.Main(run) }

// userID stands for what a real service's authentication leaves in the request.
func userID(r *http.Request) (string, error) {
	if user, _, ok := r.BasicAuth(); ok {
		return user, nil
	}
	return "", errors.New("not signed in")
}

func routes(locks *core.Client, rdb *redis.Client, pay http.HandlerFunc) http.Handler {
	guard := idempotency.New(locks, rdb, userID)
	mux := http.NewServeMux()
	mux.Handle("POST /payments", guard(pay))
	return mux
}

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	var charges atomic.Int64
	pay := func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(100 * time.Millisecond) // the bank
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "receipt ", charges.Add(1))
	}

	// Each server has a lock client of its own, as separate processes would.
	var servers []string
	for range 2 {
		locks, err := core.New(rdb)
		if err != nil {
			return err
		}
		defer locks.Close()
		server := httptest.NewServer(routes(locks, rdb, pay))
		defer server.Close()
		servers = append(servers, server.URL)
	}

	key, replies := rand.Text(), make([]string, 6)
	post := func(server, amount string) (string, error) {
		return demo.Send(ctx, http.MethodPost, server+"/payments", "customer-7", key, amount)
	}
	var clients errgroup.Group
	for i := range replies {
		clients.Go(func() (err error) {
			replies[i], err = post(servers[i%len(servers)], "5 EUR")
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		return err
	}
	fmt.Fprintf(out, "One payment, sent %d times at once to %d servers:\n  %s\n", len(replies), len(servers), strings.Join(replies, "\n  "))
	reused, err := post(servers[0], "500 EUR")
	fmt.Fprintf(out, "The same key for another amount:\n  %s\nCharges made: %d\n", reused, charges.Load())
	return err
}
