package wire

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
)

// EncodeOp returns the verb, id and parameters of op, as the server reads them.
func EncodeOp(op store.Op) (verb, id, params string) {
	var buf [192]byte
	w := words(buf[:0])
	switch op := op.(type) {
	case store.Acquire:
		life := (op.Liveness + store.Linger).Milliseconds()
		w = w.terms(op.Terms).int64(life).int(store.MaxPriority - op.Priority).flag(op.Try).int(op.Room).int64(int64(op.Shuffle))
		if op.Rate.Interval != 0 { // a verb of its own keeps it off the short paths
			return "acquire_rated", op.ID, w.rate(op.Rate).end()
		}
		return "acquire", op.ID, w.end()
	case store.StandBy:
		w = w.terms(op.Terms).text(store.PlaceOf(op.Terms, 0)[:3]).int(op.Room).rate(op.Rate).micros(op.Keep).micros(op.Grace).micros(op.Claim)
		return "stand_by", "", w.flag(op.Elsewhere).flag(op.Missed).text(op.Marker).text(op.ID).text(op.Place).end()
	case store.Enroll:
		w = w.micros(op.Grace).line()
		for _, job := range op.Jobs {
			w = w.terms(job.Terms).text(store.PlaceOf(job.Terms, 0)[:3]).int(job.Room).rate(job.Rate).micros(job.Keep)
			w = w.flag(job.AtTurn).flag(job.Elsewhere).time(job.ReplacesBefore).text(job.Marker).text(job.Replaces).line()
		}
		return "enroll", "", string(w)
	case store.Pause:
		return "pause", "", w.micros(op.For).flag(op.AtLeast).end()
	case store.Renew:
		return "renew", op.ID, ""
	case store.RenewWaiters:
		return "renew_waiters", "", strings.Join(op.IDs, " ")
	case store.Release:
		if op.Unused {
			return "release_unused", op.ID, w.int(op.WakeAhead).flag(op.MayBeInFlight).end()
		}
		if op.MayBeInFlight {
			return "withdraw", op.ID, strconv.Itoa(op.WakeAhead)
		}
		return "release", op.ID, strconv.Itoa(op.WakeAhead)
	case store.Amend:
		return "amend", op.ID, w.micros(op.TTL).int(op.Reentries).flag(op.Lead).flag(op.Reschedule).micros(op.After).text(op.Client).text(op.Secret).end()
	case store.Resume:
		return "resume", op.ID, w.text(op.Client).text(op.Secret).end()
	case store.Park:
		return "park", op.ID, w.micros(op.Keep).micros(op.Grace).flag(op.AtTurn).text(op.Job).end()
	case store.Drop:
		return "drop", op.Marker, op.Job
	case store.Yield:
		return "yield", op.ID, op.To
	case store.Check:
		return "check", "", w.int(op.WakeAhead).micros(op.Lead).text(op.WakeCursor).end()
	case store.Evict:
		params = w.int64(op.FirstToken).int64(op.LastToken).time(op.JoinedBy).text(op.After).end()
		if op.Waiters {
			return "clear", op.ID, params
		}
		return "evict", op.ID, params
	case store.Inspect:
		return "inspect", "", w.flag(op.Line).int(op.Count).text(op.After).end()
	case store.LookUp:
		return "inspect", op.ID, w.flag(false).int(0).text("").end()
	case store.Relay:
		w = w.text(op.Namespace).text("1 0").escaped(op.Lock).line().letter(byte(store.Absent))
		return "relay", op.Wake.Client, w.extra('K').wake(op.Wake).end()
	case store.Enlist:
		return "enlist", url.QueryEscape(op.Lock), w.micros(op.Every).micros(op.Keep).end()
	case store.TakeDue:
		return "take_due", "", w.micros(op.Every).end()
	case store.Delist:
		return "delist", url.QueryEscape(op.Lock), w.time(op.Due).time(op.Until).end()
	case store.PutSummaries:
		for _, s := range op.Summaries {
			w = w.escaped(s.Lock).escaped(s.Namespace).text(s.Text).line()
		}
		return "put_summaries", strconv.FormatInt(store.SummaryLife.Milliseconds(), 10), string(w)
	case store.ListSummaries:
		return "list_summaries", url.QueryEscape(op.Prefix), w.int(op.Count).text(op.After).end()
	case store.Echo:
		return EchoVerb, op.Client, ""
	default:
		panic(fmt.Sprintf("wire: no encoding for %T", op))
	}
}
