package core_test

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestSequencesPagesPastSummariesThatAreEscapedAnotherWay(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	var members []redis.Z
	// qlock writes a slash as %2F, which sorts before both of these spellings.
	for _, name := range []string{"a%2f", "b/", "c"} {
		for i := range 250 {
			members = append(members, redis.Z{Member: fmt.Sprintf("1 %s%03d jobs 1 b=1", name, i)})
		}
	}
	expect.OK(t, rdb.ZAdd(t.Context(), "qlock:o:", members...).Err())

	seen := map[string]bool{}
	for s, err := range connect(t, rdb).Sequences(t.Context(), "") {
		expect.OK(t, err)
		if seen[s.First.Lock] {
			t.Fatalf("%q came twice", s.First.Lock)
		}
		seen[s.First.Lock] = true
	}
	expect.Equal(t, "sequences", len(seen), len(members))
}
