package redisx

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// Exec runs pipe, leaves each command with its reply or its error, and returns the first
// error. An old go-redis sets neither if it gets no connection, which reads as an empty reply.
func Exec(ctx context.Context, pipe redis.Pipeliner) error {
	cmds, err := pipe.Exec(ctx)
	if err == nil || slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return cmd.Err() != nil }) {
		return err
	}
	for _, cmd := range cmds {
		cmd.SetErr(err)
	}
	return err
}
