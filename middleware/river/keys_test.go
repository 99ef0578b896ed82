package riverlock

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
)

type renamedArgs struct{ Account string }

func (renamedArgs) Kind() string          { return "close" }
func (renamedArgs) KindAliases() []string { return []string{"shut"} }

func TestKeysNameTheLockOrTheCause(t *testing.T) {
	typed := FirstOf(
		Args(func(a syncArgs) string { return a.Name }),
		Args(func(a *renamedArgs) string { return "account:" + a.Account }),
	)
	for _, tc := range []struct {
		key                     KeyFunc
		kind, args, name, cause string
	}{
		{key: JobKind(), kind: "sync", name: "sync"},
		{key: JobKind(), cause: "no kind"},
		{key: ArgsField("account:", "id"), args: `{"id": 9007199254740993}`, name: "account:9007199254740993"},
		{key: ArgsField("account:", "id"), kind: "sync", args: `{}`, cause: `arguments of "sync": field "id": missing`},
		{key: typed, kind: "sync", args: `{"name": "a"}`, name: "a"},
		{key: typed, kind: "close", args: `{"Account": "7"}`, name: "account:7"},
		{key: typed, kind: "shut", args: `{"Account": "7"}`, name: "account:7"},
		{key: typed, kind: "close", args: `{"ciphertext": "…"}`, cause: "have no field of"},
		{key: typed, kind: "close", args: `{"account": "", "added later": 1}`, name: "account:"},
		{key: typed, kind: "unlocked", args: `{}`},
		{key: typed, kind: "sync", args: `{}`, cause: "empty lock name"},
		{key: typed, kind: "sync", args: `{"name": 7}`, cause: "cannot unmarshal"},
	} {
		name, err := tc.key(t.Context(), &rivertype.JobRow{Kind: tc.kind, EncodedArgs: []byte(tc.args)})
		if name != tc.name || (err == nil) != (tc.cause == "") || err != nil && !strings.Contains(err.Error(), tc.cause) {
			t.Errorf("%s %s = %q, %v; want %q, %q", tc.kind, tc.args, name, err, tc.name, tc.cause)
		}
	}
}

func TestAJobWaitsForAnotherSpellingOfItsID(t *testing.T) {
	t.Parallel()
	f := onSQLite(t)
	mw := f.middleware(ArgsField("account:", "id"), WithLock(core.WithWait(0)))
	locktest.Hold(t, f.locks, "account:7")
	job := &rivertype.JobRow{ID: 1, Kind: "sync", EncodedArgs: []byte(`{"id": "007"}`)}
	if err := mw.Work(t.Context(), job, func(context.Context) error { return nil }); !errors.Is(err, core.ErrBusy) {
		t.Errorf("got %v, want ErrBusy", err)
	}
}
