package redisx

import (
	"context"
	"maps"

	"github.com/redis/go-redis/v9"
)

// Once returns cmd as a command that go-redis does not send again after a network
// error. The first copy may have run, and only the caller can allow for that.
func Once(cmd redis.Cmder) redis.Cmder { return once{cmd} }

type once struct{ redis.Cmder }

func (once) NoRetry() bool { return true }

// Info returns the fields of INFO, from all its sections.
func Info(ctx context.Context, rdb redis.UniversalClient) (map[string]string, error) {
	sections, err := rdb.InfoMap(ctx).Result()
	fields := map[string]string{}
	for _, section := range sections {
		maps.Copy(fields, section)
	}
	return fields, err
}
