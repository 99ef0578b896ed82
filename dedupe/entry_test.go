package dedupe

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"time"
)

func FuzzDecodeEntry(f *testing.F) {
	full := entry{kind: kindValue, nonce: nonce{1}, freshUntil: time.Now(), loadTime: time.Second, body: []byte(`"v"`)}.encode()
	for _, seed := range []string{"", "junk", full, full[:headerLen], full[:headerLen-1], "\x02" + full[1:], "\x01\x7f" + full[2:]} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		e, err := decodeEntry(raw)
		if len(e.stored) != min(len(raw), headerLen) || !strings.HasPrefix(string(raw), e.stored) {
			t.Fatalf("a swap could not replace %q: it would expect %q", raw, e.stored)
		}
		if err != nil || len(raw) == 0 {
			if e.answers() || e.claimed() {
				t.Fatalf("%q gave %+v, with error %v", raw, e, err)
			}
			return
		}
		if !e.freshUntil.IsZero() && !e.refreshAfter.IsZero() && !bytes.Equal([]byte(e.encode()), raw) {
			t.Fatalf("%q came back as %q", raw, e.encode())
		}
	})
}

func TestTheStoredFormatIsAsDocumented(t *testing.T) {
	e := entry{
		kind: kindValue, nonce: nonce([]byte("0123456789abcdef")),
		freshUntil: time.UnixMicro(0x0102), refreshAfter: time.UnixMicro(0x03), loadTime: 0x04, body: []byte("body"),
	}
	const pad = "\x00\x00\x00\x00\x00\x00"
	want := "\x01\x01" + "0123456789abcdef" + pad + "\x01\x02" + pad + "\x00\x03" + pad + "\x00\x04" + "body"
	if got := e.encode(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheChanceOfAnEarlyRefreshGrowsTowardsExpiry(t *testing.T) {
	const trials = 20000
	cfg, now := config{beta: 2}, time.Now()
	for _, left := range []time.Duration{time.Minute, 4 * time.Second, time.Second, 0} {
		e, refreshes := entry{kind: kindValue, freshUntil: now.Add(left), loadTime: time.Second}, 0
		for range trials {
			if cfg.wantsRefresh(e, now) {
				refreshes++
			}
		}
		if got, want := float64(refreshes)/trials, math.Exp(-left.Seconds()/2); math.Abs(got-want) > 0.03 {
			t.Errorf("with %v left the chance is %.3f, want %.3f", left, got, want)
		}
	}
}
