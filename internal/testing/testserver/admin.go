package testserver

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Do runs a command that must succeed, and returns its reply as text.
func (r *Redis) Do(tb testing.TB, words ...string) string {
	tb.Helper()
	reply, err := r.try(words...).Result()
	if err != nil {
		tb.Fatalf("%s: %q: %v", r.Addr, words, err)
	}
	return fmt.Sprint(reply)
}

// Info returns a field of INFO, or "" if there is none.
func (r *Redis) Info(tb testing.TB, field string) string {
	tb.Helper()
	return infoField(r.Do(tb, "info", "all"), field)
}

// Count returns a number in INFO, or 0 if there is none. For a command's
// statistics, such as cmdstat_get, it is the number of calls.
func (r *Redis) Count(tb testing.TB, field string) int {
	tb.Helper()
	first, _, _ := strings.Cut(strings.TrimPrefix(r.Info(tb, field), "calls="), ",")
	n, _ := strconv.Atoi(first)
	return n
}

func infoField(info, field string) string {
	for line := range strings.Lines(info) {
		if value, ok := strings.CutPrefix(line, field+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// ClientAs returns a client for a new user with the given ACL rules, closed when
// the test ends. The user's name is in the client's options.
func (r *Redis) ClientAs(tb testing.TB, rules string) *redis.Client {
	tb.Helper()
	// Newer servers quote the name in their errors, where it must not pass for an error code.
	user := "OOM-WRONGTYPE-LOADING-" + rand.Text()
	r.Do(tb, append([]string{"acl", "setuser", user, "on", ">secret"}, strings.Fields(rules)...)...)
	client := redis.NewClient(&redis.Options{Addr: r.Addr, Username: user, Password: "secret"})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}
