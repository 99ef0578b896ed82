package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/queuedlock/qlock/core"
)

func TestAnyBytesComeOutPrintableAndRecoverable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.String().Draw(t, "text") + rapid.SampledFrom([]string{"", "\x1b", "\u202e", "\u009b", "\U000e0001", "\xff"}).Draw(t, "tail")
		var line strings.Builder
		if err := WriteJSON(&line, s); err != nil {
			t.Fatal(err)
		}
		for _, out := range []string{Text(s), Message(s), strings.TrimSuffix(line.String(), "\n")} {
			if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return r != '\u200d' && !strconv.IsPrint(r) }) {
				t.Fatalf("%q came out as %q", s, out)
			}
		}
		if back, _ := strconv.Unquote(Text(s)); Text(s) != s && back != s {
			t.Fatalf("%q is shown as %s", s, Text(s))
		}
		var back string
		if err := json.Unmarshal([]byte(line.String()), &back); err != nil || utf8.ValidString(s) && back != s {
			t.Fatalf("%q came back from JSON as %q: %v", s, back, err)
		}
	})
}

func TestAJoinerShowsOnlyBetweenEmoji(t *testing.T) {
	for s, plain := range map[string]bool{
		"\U0001F468\u200d\U0001F469": true, "\U0001F44D\U0001F3FD\u200d\u2642": true, "\U0001F3F3\ufe0f\u200d\U0001F308": true,
		"a\u200db": false, "\U0001F468\u200d": false, "\u200d\U0001F468": false, "^\u200d^": false,
	} {
		if (Text(s) == s) != plain || (Message(s) == s) != plain {
			t.Errorf("%+q is shown as %+q and %+q", s, Text(s), Message(s))
		}
	}
}

func TestRankingKeepsTheLongestLinesInBoundedMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ranking := Ranking{Max: rapid.IntRange(1, 5).Draw(t, "max")}
		var all []Lock
		for i, n := range rapid.SliceOf(rapid.IntRange(0, 9)).Draw(t, "lines") {
			all = append(all, Lock{Name: strconv.Itoa(i), Parked: n})
			if ranking.Add(all[i]); len(ranking.list.Locks) > 2*ranking.Max {
				t.Fatalf("%d locks are kept", len(ranking.list.Locks))
			}
		}
		slices.SortFunc(all, rank)
		got, want := ranking.List(), all[:min(len(all), ranking.Max)]
		if fmt.Sprint(got.Locks) != fmt.Sprint(want) || got.Total != len(all) {
			t.Fatalf("got %v, want %v of %d", got, want, len(all))
		}
	})
}

func TestALockThatAScanRepeatsIsListedOnce(t *testing.T) {
	var ranking Ranking
	ranking.Add(Lock{Name: "a", Holding: 1})
	ranking.Add(Lock{Name: "a", Holding: 1})
	if got := ranking.List(); len(got.Locks) != 1 || got.Total != 1 || got.Holding != 1 {
		t.Fatalf("%+v", got)
	}
}

func TestTheSummaryNamesWhatTheLineWaitsFor(t *testing.T) {
	for want, info := range map[string]core.LockInfo{
		"has not reached it": {},
		"kept for 1.5s":      {Parked: 1, Reserved: 1500 * time.Millisecond},
		"has come for it":    {Parked: 1},
		"stopped renewing":   {Locked: true, Holders: 1, Holder: &core.Request{Zombie: true}},
		"run out of time":    {Holders: 1, Holder: &core.Request{}},
		"3 readers":          {Locked: true, Holders: 3, Holder: &core.Request{}},
		"limit of 4":         {Locked: true, Holders: 3, Holder: &core.Request{Limit: 4}},
		"lasts 2h05m more":   {Locked: true, Holders: 1, Holder: &core.Request{Detached: true, TTL: 3 * time.Hour, TimeLeft: 125 * time.Minute}},
		"within 1m30s":       {Locked: true, Holders: 1, Holder: &core.Request{TTL: time.Hour, TimeLeft: 90 * time.Second}},
		"has no TTL":         {Locked: true, Holders: 1, Holder: &core.Request{}},
	} {
		d := Detail{Lock: NewLock(info)}
		if got := strings.Join(d.explainHold(), " "); !strings.Contains(got, want) {
			t.Errorf("%q does not say %q", got, want)
		}
	}
}

func TestALockThatChangesBetweenReadsIsDescribedByItsRows(t *testing.T) {
	var info core.LockInfo
	reconcile(&info, []core.Request{{ID: "a"}}, []core.Request{{State: core.StateParked}}, 10)
	if got := NewLock(info); got.Status != Held || got.Holding != 1 || got.Parked != 1 {
		t.Errorf("taken meanwhile: %+v", got)
	}
	reconcile(&info, nil, nil, 10)
	if got := NewLock(info); got.Status != Free {
		t.Errorf("freed meanwhile: %+v", got)
	}
}
