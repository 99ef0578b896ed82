package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// Client is a [core.Identity].
type Client struct {
	ID    string `json:"id"`
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Label string `json:"label,omitempty"`
}

// Process gives the client's host and process id.
func (c Client) Process() string { return fmt.Sprintf("%s:%d", Text(c.Host), c.PID) }

// String gives the client's label, if it has one, and its process.
func (c Client) String() string {
	if c.Label == "" {
		return c.Process()
	}
	return Text(c.Label) + " at " + c.Process()
}

// Job is a [jobdriver.Job].
type Job struct {
	Namespace string `json:"namespace"`
	Queue     string `json:"queue"`
	ID        string `json:"id"`
}

// String gives the job's queue and id, or "" for nil.
func (j *Job) String() string {
	if j == nil {
		return ""
	}
	return Text(j.Queue + "/" + j.ID)
}

// Is reports whether text names the job, as it is or as [JobID] takes it.
func (j *Job) Is(text string) bool {
	is := func(id string) bool { return id == j.ID || id == j.Queue+"/"+j.ID }
	return is(text) || is(JobID(text))
}

// JobID returns a job's id, alone or after its queue and a slash, from text that may have been copied from
// a report. There it can be quoted, and come after the word "job".
func JobID(text string) string {
	if word, rest, found := strings.Cut(text, " "); found && strings.EqualFold(word, "job") {
		text = strings.TrimSpace(rest)
	}
	if unquoted, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		return unquoted
	}
	return text
}

// isSame leaves out the namespace, which a job system does not know, and processes may differ in.
func (j *Job) isSame(other Job) bool { return j != nil && j.Queue == other.Queue && j.ID == other.ID }

// Request is a [core.Request].
type Request struct {
	ID       string            `json:"id,omitempty"`
	State    core.State        `json:"state"`
	Client   Client            `json:"client"`
	Job      *Job              `json:"job,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Since    time.Time         `json:"since"`
	Weight   int               `json:"weight"`
	Limit    int               `json:"limit"`
	Interval int64             `json:"interval_us,omitempty"`
	Burst    int               `json:"burst,omitempty"`
	WaitsFor string            `json:"waits_for,omitempty"`
	Position int               `json:"position,omitempty"`
	Priority int               `json:"priority,omitempty"`
	Token    int64             `json:"token,omitempty"`
	TTL      int64             `json:"ttl_ms,omitempty"`
	TimeLeft int64             `json:"time_left_ms,omitempty"`
	Zombie   bool              `json:"zombie,omitempty"`
	Detached bool              `json:"detached,omitempty"`
	Revoked  bool              `json:"revoked,omitempty"`
}

func newRequest(r core.Request) Request {
	request := Request{
		ID: r.ID, State: r.State, Client: Client(r.Client), Metadata: r.Metadata, Since: r.Since.UTC(),
		Weight: r.Weight, Limit: r.Limit, Position: r.Position, Priority: r.Priority, Token: r.Token,
		TTL: r.TTL.Milliseconds(), TimeLeft: r.TimeLeft.Milliseconds(), Zombie: r.Zombie, Detached: r.Detached, Revoked: r.Revoked,
		Interval: r.Interval.Microseconds(), Burst: r.Burst, WaitsFor: r.WaitsFor,
	}
	if r.Job != (jobdriver.Job{}) {
		request.Job = new(Job(r.Job))
	}
	return request
}

// Age gives how long the request has held the lock, or stood in line.
func (r Request) Age() string { return Duration(time.Since(r.Since)) }

// Left gives the rest of a holder's TTL.
func (r Request) Left() string {
	if r.TTL == 0 {
		return "no TTL"
	}
	return millis(r.TimeLeft)
}

// Notes lists what sets the request apart from a plain one, and then its metadata.
func (r Request) Notes() []string {
	var notes []string
	if r.WaitsFor != "" {
		notes = append(notes, "waits for "+Text(r.WaitsFor))
	}
	if r.Revoked {
		notes = append(notes, "evicted")
	} else if r.Zombie {
		notes = append(notes, "not renewing")
	}
	if r.Detached {
		notes = append(notes, "detached")
	}
	if r.Limit == 0 {
		notes = append(notes, "shared")
	} else if r.Limit > 1 {
		notes = append(notes, fmt.Sprintf("weight %d of %d", r.Weight, r.Limit))
	}
	if r.Interval != 0 {
		notes = append(notes, "one every "+(time.Duration(r.Interval)*time.Microsecond).String())
	}
	if r.Burst > 1 {
		notes = append(notes, fmt.Sprintf("burst %d", r.Burst))
	}
	if r.Priority != 0 {
		notes = append(notes, fmt.Sprintf("priority %d", r.Priority))
	}
	for _, key := range slices.Sorted(maps.Keys(r.Metadata)) {
		notes = append(notes, Text(key)+"="+Text(r.Metadata[key]))
	}
	return notes
}

// Who names the request's job, if it has one, and its client.
func (r Request) Who() string {
	var parts []string
	if r.Job != nil {
		parts = append(parts, "job "+r.Job.String())
	}
	if r.Job == nil || r.ID != "" { // a parked job is in no process
		parts = append(parts, r.Client.String())
	}
	return strings.Join(parts, " in ")
}
