package riverlock

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/riverqueue/river/rivertype"
)

// A worker may give its own metadata to a job that it inserts, and the middleware's fields would
// then count for the wrong job. So workers do not see them, and an insert drops them.

const fieldPrefix = "qlock_"

// withoutFields returns metadata without the middleware's fields.
func withoutFields(metadata []byte) []byte {
	var fields map[string]json.RawMessage
	if !bytes.Contains(metadata, []byte(`"`+fieldPrefix)) || json.Unmarshal(metadata, &fields) != nil {
		return metadata
	}
	maps.DeleteFunc(fields, func(key string, _ json.RawMessage) bool { return strings.HasPrefix(key, fieldPrefix) })
	cleaned, _ := json.Marshal(fields) // it was just decoded
	return cleaned
}

// hiddenKey has the notes of the job with an id, for lock middleware further in.
type hiddenKey struct{ id int64 }

// deliveredNotes is notesOf for a job that is being worked.
func deliveredNotes(ctx context.Context, job *rivertype.JobRow) notes {
	if hidden, ok := ctx.Value(hiddenKey{job.ID}).(notes); ok {
		return hidden
	}
	return notesOf(job)
}

// hideNotes returns doInner, but with the middleware's fields out of the job's metadata meanwhile.
func hideNotes(job *rivertype.JobRow, n notes, doInner func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		metadata := job.Metadata
		defer func() { job.Metadata = metadata }()
		job.Metadata = withoutFields(metadata)
		return doInner(context.WithValue(ctx, hiddenKey{job.ID}, n))
	}
}
