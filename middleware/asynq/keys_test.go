package asynqlock

import (
	"context"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
)

func TestATaskWaitsForAnotherSpellingOfItsID(t *testing.T) {
	const uuid = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"
	f := newFixture(t)
	mw := New(f.locks, f.rdb, PayloadField("account:", "id"))
	release := f.hold("account:" + uuid)
	handler := asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil })
	f.serve(mw.Configure(asynq.Config{}), mw.Wrap(handler).ProcessTask)
	f.park(`{"id": "`+strings.ToUpper(uuid)+`"}`, "1")
	release()
	f.await("default", "1", asynq.TaskStateCompleted)
}
