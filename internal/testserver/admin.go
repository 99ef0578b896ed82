package testserver

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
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
