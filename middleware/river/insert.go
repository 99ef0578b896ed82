package riverlock

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// maxOrderedName keeps an escaped name within what PostgreSQL allows in an index. Only
// a name with hundreds of unprintable bytes is longer.
const maxOrderedName = 2560

var _ rivertype.JobInsertMiddleware = (*Middleware)(nil)

// InsertMany implements [rivertype.JobInsertMiddleware]. Under [core.PolicyOrdered] or
// [core.PolicyLatest] it writes each job's lock name into its metadata, which gives the
// job its place when the insert commits. The key function then sees only the job's
// Kind and EncodedArgs, and its error fails the insert. Under the other policies it
// does nothing.
func (m *Middleware) InsertMany(
	ctx context.Context, jobs []*rivertype.JobInsertParams, doInner func(context.Context) ([]*rivertype.JobInsertResult, error),
) ([]*rivertype.JobInsertResult, error) {
	if m.sequencer == nil {
		return doInner(ctx)
	}
	for _, job := range jobs {
		name, err := m.guard.Name(ctx, &rivertype.JobRow{Kind: job.Kind, EncodedArgs: job.EncodedArgs})
		if err == nil && name != "" {
			job.Metadata, err = m.withPlace(job.Metadata, name)
		}
		if err != nil {
			return nil, err
		}
	}
	return doInner(ctx)
}

func (m *Middleware) withPlace(metadata []byte, name string) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(metadata, &fields); err != nil || fields == nil {
		return nil, fmt.Errorf("riverlock: %w", joblock.Invalid("the metadata of an ordered job must be a JSON object"))
	}
	// The metadata may have been copied from another job.
	for _, key := range []string{positionKey, haltKey, successKey, markKey, waitKey, skippedKey} {
		delete(fields, key)
	}
	fields[orderKey], _ = json.Marshal(joblock.Name(name)) // a Name always encodes
	if m.haltOnFailure {
		fields[haltKey] = json.RawMessage(`"` + willHalt + `"`)
	}
	return json.Marshal(fields)
}

// indexable returns key, but with an error for a name that an index cannot hold.
func indexable(key KeyFunc) KeyFunc {
	return func(ctx context.Context, job *rivertype.JobRow) (string, error) {
		name, err := key(ctx, job)
		if n := len(joblock.Name(name).Escaped()); n > maxOrderedName {
			return "", joblock.Invalid("the lock's name has %d bytes when escaped, and an ordered job's may have %d", n, maxOrderedName)
		}
		return name, err
	}
}

// ReleaseOrdered wakes every job that waits for earlier ones, and returns their
// number. They then run in no order. Call it, on a middleware with an ordered policy,
// after you have turned that policy off in every process.
func (m *Middleware) ReleaseOrdered(ctx context.Context) (int, error) {
	select {
	case <-m.ready:
		return m.parker.ReleaseOrdered(ctx)
	case <-ctx.Done():
		return 0, fmt.Errorf("riverlock: identify River's database: %w", ctx.Err())
	}
}
