package entry

import (
	"bytes"
	"strings"
	"testing"
	"time"
)

func FuzzDecodeEntry(f *testing.F) {
	full := Entry{Kind: Value, Nonce: Nonce{1}, FreshUntil: time.Now(), LoadTime: time.Second, Body: []byte(`"v"`)}.Encode()
	for _, seed := range []string{"", "junk", full, full[:HeaderLen], full[:HeaderLen-1], "\x02" + full[1:], "\x01\x7f" + full[2:]} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		e, err := Decode(raw)
		if len(e.Stored) != min(len(raw), HeaderLen) || !strings.HasPrefix(string(raw), e.Stored) {
			t.Fatalf("a swap could not replace %q: it would expect %q", raw, e.Stored)
		}
		if err != nil || len(raw) == 0 {
			if e.Answers() || e.Claimed() {
				t.Fatalf("%q gave %+v, with error %v", raw, e, err)
			}
			return
		}
		if !e.FreshUntil.IsZero() && !e.RefreshAfter.IsZero() && !bytes.Equal([]byte(e.Encode()), raw) {
			t.Fatalf("%q came back as %q", raw, e.Encode())
		}
	})
}

func TestTheStoredFormatIsAsDocumented(t *testing.T) {
	e := Entry{
		Kind: Value, Nonce: Nonce([]byte("0123456789abcdef")),
		FreshUntil: time.UnixMicro(0x0102), RefreshAfter: time.UnixMicro(0x03), LoadTime: 0x04, Body: []byte("body"),
	}
	const pad = "\x00\x00\x00\x00\x00\x00"
	want := "\x01\x01" + "0123456789abcdef" + pad + "\x01\x02" + pad + "\x00\x03" + pad + "\x00\x04" + "body"
	if got := e.Encode(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
