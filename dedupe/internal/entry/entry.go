// Package entry is the stored form of a cache entry.
package entry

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
	HeaderLen          = offsetLoadTime + 8

	nonceLen = 16
)

// Kind says what an entry's body is.
type Kind byte

// The kinds.
const (
	None     Kind = iota // no answer yet
	Value                // an encoded value
	NotFound             // the loader said ErrNotFound
	Failed               // a note: the text of a load's error
	Unstored             // a note: a load gave a value that cannot be stored
)

// Nonce names one load, or one generation of a group.
type Nonce [nonceLen]byte

// NewNonce returns a random nonce.
func NewNonce() (n Nonce) {
	rand.Read(n[:])
	return n
}

// Entry is what a key holds: perhaps an answer, and perhaps the claim of a load
// that will replace it. The zero Entry is an absent key.
type Entry struct {
	Kind         Kind
	Nonce        Nonce // of the load in progress, or zero
	FreshUntil   time.Time
	RefreshAfter time.Time // no background refresh starts before this
	LoadTime     time.Duration
	Body         []byte

	// Stored is the header just as it is stored, even if it did not decode. A
	// swap names it to say what it expects to replace.
	Stored string
}

// Claimed reports whether a load is to replace e.
func (e Entry) Claimed() bool { return e.Nonce != Nonce{} }

// Answers reports whether e has a value, or says that there is none.
func (e Entry) Answers() bool { return e.Kind == Value || e.Kind == NotFound }

// Usable reports whether e has an answer that expired less than grace ago. "Not
// found" gets no grace.
func (e Entry) Usable(now time.Time, grace time.Duration) bool {
	if e.Kind == NotFound {
		grace = 0
	}
	return e.Answers() && now.Before(e.FreshUntil.Add(grace))
}

// Supersedes reports whether e has an answer other than the one old had.
func (e Entry) Supersedes(old Entry) bool {
	return e.Answers() && (!old.Answers() || !e.FreshUntil.Equal(old.FreshUntil))
}

// Header returns the stored form of all but the body.
func (e Entry) Header() string {
	h := make([]byte, 0, HeaderLen)
	h = append(h, formatVersion, byte(e.Kind))
	h = append(h, e.Nonce[:]...)
	for _, n := range []int64{micros(e.FreshUntil), micros(e.RefreshAfter), int64(e.LoadTime)} {
		h = binary.BigEndian.AppendUint64(h, uint64(n))
	}
	return string(h)
}

// Encode returns the stored form.
func (e Entry) Encode() string { return e.Header() + string(e.Body) }

func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// Decode reads raw, and keeps part of it. With an error it returns an entry
// that has no answer and no claim, but that a swap can replace.
func Decode(raw []byte) (Entry, error) {
	e := Entry{Stored: string(raw[:min(len(raw), HeaderLen)])}
	switch {
	case len(raw) == 0:
		return e, nil
	case raw[0] != formatVersion:
		return e, fmt.Errorf("unknown format version %d", raw[0])
	case len(raw) < HeaderLen:
		return e, errors.New("the header is cut short")
	case Kind(raw[offsetKind]) > Unstored:
		return e, fmt.Errorf("unknown kind %d", raw[offsetKind])
	}
	number := func(offset int) int64 {
		return int64(binary.BigEndian.Uint64(raw[offset:]))
	}
	e.Kind = Kind(raw[offsetKind])
	e.Nonce = Nonce(raw[offsetNonce:])
	e.FreshUntil = time.UnixMicro(number(offsetFreshUntil))
	e.RefreshAfter = time.UnixMicro(number(offsetRefreshAfter))
	e.LoadTime = time.Duration(number(offsetLoadTime))
	e.Body = raw[HeaderLen:]
	return e, nil
}
