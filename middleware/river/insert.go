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

// InsertMany implements [rivertype.JobInsertMiddleware]. Under an ordered
// policy it writes each job's lock name into its metadata, which gives the job a
// place by its id. The key function then sees only the job's Kind and EncodedArgs, and its error
// fails the insert. Under any policy it drops the middleware's fields from metadata that was
// copied from another job.
func (m *Middleware) InsertMany(
	ctx context.Context, jobs []*rivertype.JobInsertParams, doInner func(context.Context) ([]*rivertype.JobInsertResult, error),
) ([]*rivertype.JobInsertResult, error) {
	m.noteUse()
	// The fields that a middleware further out has written must stay.
	cleaned, _ := ctx.Value(cleanedKey{}).(*rivertype.JobInsertParams)
	if len(jobs) > 0 && cleaned != jobs[0] {
		ctx = context.WithValue(ctx, cleanedKey{}, jobs[0])
		for _, job := range jobs {
			job.Metadata = withoutFields(job.Metadata)
		}
	}
	if !m.settings.Policy.IsOrdered() {
		return doInner(ctx)
	}
	for _, job := range jobs {
		name, err := m.guard.Name(ctx, &rivertype.JobRow{Kind: job.Kind, EncodedArgs: job.EncodedArgs})
		if err == nil && name != "" {
			job.Metadata, err = m.withPlace(job, name)
		}
		if err != nil {
			return nil, err
		}
	}
	return doInner(ctx)
}

// cleanedKey has the first job of an insert whose metadata has been cleaned.
type cleanedKey struct{}

func (m *Middleware) withPlace(job *rivertype.JobInsertParams, name string) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(job.Metadata, &fields); err != nil || fields == nil {
		return nil, fmt.Errorf("riverlock: %w", joblock.Invalid("the metadata of an ordered job must be a JSON object"))
	}
	for key, value := range m.place(name, job.Kind) {
		fields[key], _ = json.Marshal(value) // a string always encodes
	}
	return json.Marshal(fields)
}

// place returns the metadata that puts a job into the sequence name, by its id.
func (m *Middleware) place(name, owner string) map[string]string {
	place := map[string]string{orderKey: escape(name), spaceKey: spaceFor(m.settings.Namespace), ownerKey: owner}
	if m.settings.HaltOnFailure {
		place[haltKey] = willHalt
	}
	return place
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

// ReleaseOrdered wakes every job of its namespace that waits for earlier ones, and returns their
// number. They then run in no order. Call it, on a middleware with an ordered policy,
// after you have turned that policy off in every process.
func (m *Middleware) ReleaseOrdered(ctx context.Context) (int, error) {
	in := m.current.Load().use()
	select {
	case <-in.ready:
		return in.parker.ReleaseOrdered(ctx)
	case <-ctx.Done():
		return 0, fmt.Errorf("riverlock: identify River's database: %w", ctx.Err())
	}
}
