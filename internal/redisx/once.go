package redisx

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/redis/go-redis/v9"
)

// Once returns cmd as a command that go-redis does not send again after a network
// error. The first copy may have run, and only the caller can allow for that. The
// last of its arguments must be a text or a number, and no key.
func Once(cmd redis.Cmder) redis.Cmder {
	if !knowsNoRetry {
		last := &cmd.Args()[len(cmd.Args())-1]
		*last = &singleUse{text: fmt.Sprint(*last), cmd: cmd}
	}
	return once{cmd}
}

// ProcessOnce sends cmd as [Once] does, and leaves it with its reply or its error.
func ProcessOnce(ctx context.Context, client redis.UniversalClient, cmd redis.Cmder) {
	if knowsNoRetry {
		cmd.SetErr(client.Process(ctx, Once(cmd)))
		return
	}
	// Only in a pipeline does an old go-redis note a reply on the command before it tries again.
	pipe := client.Pipeline()
	_ = pipe.Process(ctx, Once(cmd)) // only queues it
	_ = Exec(ctx, pipe)
}

type once struct{ redis.Cmder }

func (once) NoRetry() bool { return true }

// knowsNoRetry is true from go-redis 9.19.
var _, knowsNoRetry = reflect.TypeFor[redis.Cmder]().MethodByName("NoRetry")

// errNotResent stands for whatever made go-redis try again, which it does not tell.
var errNotResent = errors.New("the command got no reply, and was not sent again")

// singleUse is an argument that fails when go-redis writes it a second time, which stops
// a version without NoRetry. After a reply that turns it away, such as a redirect, nothing
// has run, and it can be written again.
type singleUse struct {
	text    string
	cmd     redis.Cmder
	written bool
}

func (a *singleUse) String() string { return a.text }

func (a *singleUse) MarshalBinary() ([]byte, error) {
	if a.written && !IsRetryable(a.cmd.Err()) {
		return nil, errNotResent
	}
	a.written = true
	a.cmd.SetErr(nil) // the reply must not excuse a third copy
	return []byte(a.text), nil
}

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
