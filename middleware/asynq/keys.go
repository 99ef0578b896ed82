package asynqlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// KeyFunc names a task's lock, and must give the same name on each delivery.
// An empty name runs the task unlocked, and an error fails the attempt.
type KeyFunc func(context.Context, *asynq.Task) (string, error)

// TaskType names the lock after the task's type, with nothing added: a task of
// type "report:build" takes the lock "report:build".
func TaskType() KeyFunc {
	return func(_ context.Context, task *asynq.Task) (string, error) {
		if task.Type() == "" {
			return "", errors.New("the task has no type")
		}
		return task.Type(), nil
	}
}

// PayloadField names the lock prefix followed by a field of the task's JSON
// payload. With PayloadField("account:", "id"), both {"id": 7} and {"id": "7"}
// take the lock "account:7". Numbers keep all their digits, and "owner.id"
// selects a nested field. A task whose string spells an integer or a UUID
// another way, such as "007", also takes the lock of the usual spelling.
//
// A field that is missing, empty, or neither a string nor a number is an error.
func PayloadField(prefix, field string) KeyFunc {
	return func(ctx context.Context, task *asynq.Task) (string, error) {
		name, err := joblock.FieldName(ctx, task.Payload(), prefix, field)
		if err != nil {
			return "", fmt.Errorf("payload of %q: %w", task.Type(), err)
		}
		return name, nil
	}
}

// Fixed gives every task the lock name, such as a vendor's.
func Fixed(name string) KeyFunc { return joblock.Fixed[*asynq.Task]("asynqlock", name) }

// ByType uses the key that keys has for exactly the task's type. A task of any other type
// gets no lock from it, so one middleware can serve them all.
func ByType(keys map[string]KeyFunc) KeyFunc {
	return joblock.ByType("asynqlock", (*asynq.Task).Type, keys)
}

// FirstOf asks each key in turn, until one gives a name or an error. If none
// does, the task runs unlocked.
func FirstOf(keys ...KeyFunc) KeyFunc { return joblock.FirstOf[*asynq.Task]("asynqlock", keys) }
