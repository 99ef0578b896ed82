package ordering

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/store"
)

// publishLater brings one name's summary up to date, in the background.
func (o *Orderer) publishLater(name string) {
	o.session.Tasks().Go(func() {
		_ = o.step(o.session.Context(), func(ctx context.Context) error {
			heads, err := o.sequencer.Heads(ctx, []string{name})
			if err == nil {
				_ = o.publish(ctx, []string{name}, heads) // checking makes up for a failure
			}
			return err
		})
	})
}

// publish gives a summary to each of the names that has jobs waiting or is halted,
// and removes the others'. The store returns what they replace, so of all the
// processes one learns that a halt has begun or ended, even if its job was deleted.
func (o *Orderer) publish(ctx context.Context, names []string, heads []jobdriver.Head) error {
	namespace := o.namespace()
	current := make(map[string]jobdriver.Head, len(heads))
	for _, head := range heads {
		if head.Behind > 0 || head.First.Halted {
			current[head.First.Lock] = head
		}
	}
	var op store.PutSummaries
	for _, name := range names {
		summary := store.Summary{Lock: name, Namespace: namespace}
		if head, ok := current[name]; ok {
			summary.Text = encodeSummary(head)
		}
		op.Summaries = append(op.Summaries, summary)
	}
	// The outcome counts even if it comes after ctx has ended.
	done := make(chan error, 1)
	o.session.Persist(op, 0, func(result store.Result, err error) {
		if err == nil {
			o.reportHalts(current, result)
		}
		done <- err
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o *Orderer) reportHalts(current map[string]jobdriver.Head, result store.Result) {
	known := map[string]bool{}
	for _, summary := range result.Summaries {
		was, is := DecodeSummary(summary).First, current[summary.Lock].First
		switch same := is.Queue == was.Queue && is.ID == was.ID; {
		case !was.Halted:
		case is.Halted && same:
			known[summary.Lock] = !result.Replayed // a replay finds the summary that it put itself
		default:
			o.all.reporter.Resumed(was.Lock, o.identify(was))
		}
	}
	for name, head := range current {
		if head.First.Halted && !known[name] {
			o.all.reporter.Halted(head.First.Lock, o.identify(head.First))
		}
	}
}

// encodeSummary gives a URL query. docs/format.md lists its fields.
func encodeSummary(head jobdriver.Head) string {
	first := head.First
	fields := url.Values{"q": {first.Queue}, "i": {first.ID}, "t": {first.Type}, "s": {string(first.State)}, "b": {strconv.Itoa(head.Behind)}}
	for name, at := range map[string]time.Time{"a": first.At, "w": head.Since} {
		if !at.IsZero() {
			fields.Set(name, strconv.FormatInt(at.UnixMilli(), 10))
		}
	}
	for name, isSet := range map[string]bool{"f": first.HasFailed, "l": first.LastAttempt, "o": first.HaltOnFailure, "h": first.Halted} {
		if isSet {
			fields.Set(name, "1")
		}
	}
	return fields.Encode()
}

// DecodeSummary returns what a summary says. A field that it cannot read is zero.
func DecodeSummary(summary store.Summary) (head jobdriver.Head) {
	fields, _ := url.ParseQuery(summary.Text)
	instant := func(name string) time.Time {
		if millis, err := strconv.ParseInt(fields.Get(name), 10, 64); err == nil {
			return time.UnixMilli(millis)
		}
		return time.Time{}
	}
	head.First = Job{
		Lock: summary.Lock, Queue: fields.Get("q"), ID: fields.Get("i"), Type: fields.Get("t"),
		State: jobdriver.State(fields.Get("s")), At: instant("a"),
		HasFailed: fields.Has("f"), LastAttempt: fields.Has("l"), HaltOnFailure: fields.Has("o"), Halted: fields.Has("h"),
	}
	head.Since = instant("w")
	head.Behind, _ = strconv.Atoi(fields.Get("b"))
	return head
}
