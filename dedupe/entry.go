package dedupe

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// The layout of a stored entry, which docs/dedupe.md describes.
const (
	formatVersion = 1

	offsetKind         = 1
	offsetNonce        = 2
	offsetFreshUntil   = offsetNonce + nonceLen
	offsetRefreshAfter = offsetFreshUntil + 8
	offsetLoadTime     = offsetRefreshAfter + 8
	headerLen          = offsetLoadTime + 8

	nonceLen = 16
)

// kind says what an entry's body is.
type kind byte

const (
	kindNone     kind = iota // no answer yet
	kindValue                // an encoded value
	kindNotFound             // the loader said ErrNotFound
	kindFailed               // a note: the text of a load's error
	kindUnstored             // a note: a load gave a value that cannot be stored
)

// nonce names one load, or one generation of a group.
type nonce [nonceLen]byte

func newNonce() (n nonce) {
	rand.Read(n[:])
	return n
}

// entry is what a key holds: perhaps an answer, and perhaps the claim of a load
// that will replace it. The zero entry is an absent key.
type entry struct {
	kind         kind
	nonce        nonce // of the load in progress, or zero
	freshUntil   time.Time
	refreshAfter time.Time // no background refresh starts before this
	loadTime     time.Duration
	body         []byte

	// stored is the header just as Redis holds it, even if it did not decode. A
	// swap names it to say what it expects to replace.
	stored string
}

func (e entry) claimed() bool { return e.nonce != nonce{} }

func (e entry) answers() bool { return e.kind == kindValue || e.kind == kindNotFound }

// usable reports whether e has an answer that expired less than grace ago. "Not
// found" gets no grace.
func (e entry) usable(now time.Time, grace time.Duration) bool {
	if e.kind == kindNotFound {
		grace = 0
	}
	return e.answers() && now.Before(e.freshUntil.Add(grace))
}

// supersedes reports whether e has an answer other than the one old had.
func (e entry) supersedes(old entry) bool {
	return e.answers() && (!old.answers() || !e.freshUntil.Equal(old.freshUntil))
}

func (e entry) header() string {
	h := make([]byte, 0, headerLen)
	h = append(h, formatVersion, byte(e.kind))
	h = append(h, e.nonce[:]...)
	for _, n := range []int64{micros(e.freshUntil), micros(e.refreshAfter), int64(e.loadTime)} {
		h = binary.BigEndian.AppendUint64(h, uint64(n))
	}
	return string(h)
}

func (e entry) encode() string { return e.header() + string(e.body) }

func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// decodeEntry reads raw, and keeps part of it. With an error it returns an entry
// that has no answer and no claim, but that a swap can replace.
func decodeEntry(raw []byte) (entry, error) {
	e := entry{stored: string(raw[:min(len(raw), headerLen)])}
	switch {
	case len(raw) == 0:
		return e, nil
	case raw[0] != formatVersion:
		return e, fmt.Errorf("unknown format version %d", raw[0])
	case len(raw) < headerLen:
		return e, errors.New("the header is cut short")
	case kind(raw[offsetKind]) > kindUnstored:
		return e, fmt.Errorf("unknown kind %d", raw[offsetKind])
	}
	number := func(offset int) int64 {
		return int64(binary.BigEndian.Uint64(raw[offset:]))
	}
	e.kind = kind(raw[offsetKind])
	e.nonce = nonce(raw[offsetNonce:])
	e.freshUntil = time.UnixMicro(number(offsetFreshUntil))
	e.refreshAfter = time.UnixMicro(number(offsetRefreshAfter))
	e.loadTime = time.Duration(number(offsetLoadTime))
	e.body = raw[headerLen:]
	return e, nil
}
