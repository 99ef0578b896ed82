package riverlock

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// KeyFunc names a job's lock, and must give the same name on each delivery.
// An empty name runs the job unlocked, and an error fails the attempt.
type KeyFunc func(context.Context, *rivertype.JobRow) (string, error)

// JobKind names the lock after the job's kind, with nothing added: a job of
// kind "build_report" takes the lock "build_report".
func JobKind() KeyFunc {
	return func(_ context.Context, job *rivertype.JobRow) (string, error) {
		if job.Kind == "" {
			return "", errors.New("the job has no kind")
		}
		return job.Kind, nil
	}
}

// ArgsField names the lock prefix followed by a field of the job's arguments,
// under its JSON name. With ArgsField("account:", "id"), both {"id": 7} and
// {"id": "7"} take the lock "account:7". Numbers keep all their digits, and
// "owner.id" selects a nested field. A job whose string spells an integer or a UUID
// another way, such as "007", also takes the lock of the usual spelling.
//
// A field that is missing, empty, or neither a string nor a number is an error,
// whatever the job's kind.
func ArgsField(prefix, field string) KeyFunc {
	return func(ctx context.Context, job *rivertype.JobRow) (string, error) {
		name, err := joblock.FieldName(ctx, job.EncodedArgs, prefix, field)
		if err != nil {
			return "", fmt.Errorf("arguments of %q: %w", job.Kind, err)
		}
		return name, nil
	}
}

// Args names the lock of a job of T's kind, or of one of its aliases, by calling
// name on the decoded arguments. name is usually a method, as in
// Args(TransferArgs.LockName), and an empty result is an error. So are arguments that
// have fields, but none of T's, as when a hook has encrypted them. Jobs of other
// kinds get no lock: [FirstOf] combines the keys of several kinds.
func Args[T river.JobArgs](name func(T) string) KeyFunc {
	if name == nil {
		panic(fmt.Errorf("riverlock: %w", joblock.Invalid("the function given to Args is nil")))
	}
	kinds := kindsOf[T]()
	return func(_ context.Context, job *rivertype.JobRow) (string, error) {
		if !slices.Contains(kinds, job.Kind) {
			return "", nil
		}
		var args T
		if err := json.Unmarshal(job.EncodedArgs, &args); err != nil {
			return "", fmt.Errorf("arguments of %q: %w", job.Kind, err)
		}
		if isForeign(job.EncodedArgs, &args) {
			return "", fmt.Errorf("arguments of %q have no field of %T: if a hook or a middleware encodes them, "+
				"decode them in a key function of your own", job.Kind, args)
		}
		if lock := name(args); lock != "" {
			return lock, nil
		}
		return "", fmt.Errorf("arguments of %q give an empty lock name", job.Kind)
	}
}

// isForeign reports whether encoded, which has decoded as args, has fields and none of those of T.
// It is then most likely an envelope, and all such jobs would get the name of a zero value.
func isForeign[T any](encoded []byte, args *T) bool {
	value := reflect.ValueOf(args).Elem()
	if value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	var fields map[string]json.RawMessage
	if value.Kind() != reflect.Struct || value.NumField() == 0 || !value.IsZero() || json.Unmarshal(encoded, &fields) != nil {
		return false
	}
	for key, field := range fields {
		alone, _ := json.Marshal(map[string]json.RawMessage{key: field}) // it was just decoded
		strict := json.NewDecoder(bytes.NewReader(alone))
		if strict.DisallowUnknownFields(); strict.Decode(new(T)) == nil {
			return false
		}
	}
	return len(fields) > 0
}

func kindsOf[T river.JobArgs]() []string {
	var args T
	_ = json.Unmarshal([]byte("{}"), &args) // if T is a pointer, this allocates its target
	kinds := []string{args.Kind()}
	if renamed, ok := river.JobArgs(args).(river.JobArgsWithKindAliases); ok {
		kinds = append(kinds, renamed.KindAliases()...)
	}
	return kinds
}

// Fixed gives every job the lock name, such as a vendor's.
func Fixed(name string) KeyFunc { return joblock.Fixed[*rivertype.JobRow]("riverlock", name) }

// ByType uses the key that keys has for exactly the job's kind. A job of any other kind
// gets no lock from it, so one middleware can serve them all.
func ByType(keys map[string]KeyFunc) KeyFunc {
	return joblock.ByType("riverlock", func(job *rivertype.JobRow) string { return job.Kind }, keys)
}

// FirstOf asks each key in turn, until one gives a name or an error. If none
// does, the job runs unlocked.
func FirstOf(keys ...KeyFunc) KeyFunc { return joblock.FirstOf[*rivertype.JobRow]("riverlock", keys) }
