package wire

import (
	"strings"
	"testing"

	"github.com/queuedlock/qlock/internal/store"
)

var seedReplies = []string{
	"h 1 2 3 4 5 6", "w 1 2 3 4 1 0 7\n+", "z", "-\nN 1 2 3\nS 1 2\nC 1 2 3 4 5 h=x",
	"b 2\nB a h 001 1 2 3 4 5 6 7 8 9 10 l me secret ns/q/7 h=x", "p\nK 1 ns/q/7 m me", "-\nL a+lock", "!OOM", "", "h -1",
}

// checkDecoded fails unless a result that was accepted is safe to act on.
func checkDecoded(t *testing.T, r store.Result) {
	t.Helper()
	if !strings.ContainsRune("-hwpxzbf", rune(r.State)) || r.TTL < 0 || r.Hold < 0 || r.Token < 0 || r.Ahead < 0 {
		t.Fatalf("accepted %+v", r.Status)
	}
	for _, e := range r.Entries {
		if e.Deadline() < 0 {
			t.Fatalf("accepted %+v", e)
		}
	}
}

func FuzzDecodeResult(f *testing.F) {
	for _, reply := range seedReplies {
		f.Add(reply)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		if result, err := decodeLines(1, reply); err == nil {
			checkDecoded(t, result)
		}
	})
}

func FuzzDecodeNotification(f *testing.F) {
	for _, reply := range seedReplies {
		f.Add("1 1800000000123457 id\n" + reply)
	}
	f.Add("2 1 id\nx")
	f.Fuzz(func(t *testing.T, message string) {
		if _, result, err := DecodeNotification(message); err == nil {
			if checkDecoded(t, result); !strings.HasPrefix(message, "1 ") {
				t.Fatal("accepted an unknown version")
			}
		}
	})
}

func FuzzRelayKeepsAnyLockName(f *testing.F) {
	f.Add("a b\n%+\x00\xff")
	f.Fuzz(func(t *testing.T, name string) {
		wake := store.Wake{Job: "ns/q/7", Marker: "m", Client: "c", Since: 5}
		_, _, params := EncodeOp(store.Relay{Lock: name, Namespace: "ns", Wake: wake})
		got, result, err := DecodeNotification(strings.TrimPrefix(params, "ns "))
		if err != nil || got != name || result.Wakes[0] != wake {
			t.Fatalf("got %q, %+v, %v", got, result.Wakes, err)
		}
	})
}
