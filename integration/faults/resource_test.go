package faults

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// The resource is a counter that holders read, raise and write back, even after
// their lease has ended. Only fencing keeps them from losing each other's updates.
const resource = "resource"

var fenced = redis.NewScript(`
local token, value = tonumber(ARGV[1]), ARGV[2]
if token < tonumber(redis.call('HGET', KEYS[1], 'fence') or 0) then
  redis.call('HINCRBY', KEYS[1], 'refused', 1)
  return -1
end
redis.call('HSET', KEYS[1], 'fence', ARGV[1])
if value then
  redis.call('HSET', KEYS[1], 'value', value)
  redis.call('HINCRBY', KEYS[1], 'writes', 1)
end
return tonumber(redis.call('HGET', KEYS[1], 'value') or 0)`)

func (c *caller) writeFenced() {
	var opts []core.Option
	dawdle := c.IntN(40) == 0
	if dawdle {
		opts = append(opts, core.WithTTL(20*time.Millisecond))
	}
	c.use("fenced:0", 1, patience, func(t *tenancy) {
		ctx, keys := context.Background(), []string{resource}
		value, err := fenced.Run(ctx, c.steady, keys, t.Token).Int()
		if err == nil && value >= 0 {
			t.stay(c.upTo(10 * time.Millisecond))
			if dawdle {
				time.Sleep(150 * time.Millisecond)
			}
			err = fenced.Run(ctx, c.steady, keys, t.Token, value+1).Err()
		}
		if err != nil {
			c.report(report{Violation: "the resource failed: " + err.Error()})
		}
	}, opts...)
}

func checkResource(t *testing.T, steady *redis.Client) {
	var state struct {
		Value   int `redis:"value"`
		Writes  int `redis:"writes"`
		Refused int `redis:"refused"`
	}
	expect.OK(t, steady.HGetAll(t.Context(), resource).Scan(&state))
	t.Logf("the resource took %d writes and refused %d stale holders", state.Writes, state.Refused)
	if state.Writes == 0 || state.Value != state.Writes {
		t.Errorf("fencing: %d accepted increments made the counter %d", state.Writes, state.Value)
	}
}
