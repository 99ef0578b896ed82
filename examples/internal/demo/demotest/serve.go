// Package demotest runs the examples that serve HTTP, for their tests.
package demotest

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/examples/internal/embedded"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Serve runs a serving example on the embedded Redis until the test ends. It
// returns a function that waits until the example's page, with the given query,
// has shown each of texts, and returns the last page.
func Serve(tb testing.TB, run func(context.Context, io.Writer, *redis.Client) error) func(query string, texts ...string) string {
	tb.Helper()
	rdb, stop, err := embedded.Connect(tb.Context(), "")
	if err != nil {
		tb.Fatal(err)
	}
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := run(tb.Context(), out, rdb)
		out.CloseWithError(err)
		ended <- err
	}()
	tb.Cleanup(func() {
		defer stop()
		http.DefaultClient.CloseIdleConnections()
		if err := testserver.Receive(tb, ended); err != nil {
			tb.Error(err)
		}
	})
	line, err := bufio.NewReader(printed).ReadString('\n')
	if err != nil {
		tb.Fatal(err)
	}
	url := strings.Fields(line)[1]
	return func(query string, texts ...string) (page string) {
		for _, text := range texts {
			testserver.Eventually(tb, text, func() bool {
				page = get(tb, url+query)
				return strings.Contains(page, text)
			})
		}
		return page
	}
}

func get(tb testing.TB, url string) string {
	reply, err := http.Get(url)
	if err != nil {
		tb.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		tb.Fatal(err)
	}
	return string(body)
}
