package redisx

import (
	"context"
	"maps"

	"github.com/redis/go-redis/v9"
)

// Info returns the fields of INFO, from all its sections.
func Info(ctx context.Context, rdb redis.UniversalClient) (map[string]string, error) {
	cmd := redis.NewInfoCmd(ctx, "info")
	err := rdb.Process(ctx, cmd)
	fields := map[string]string{}
	for _, section := range cmd.Val() {
		maps.Copy(fields, section)
	}
	return fields, err
}
