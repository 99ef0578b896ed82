package mysql

import (
	"cmp"
	"crypto/sha512"
	"encoding/base32"
	"slices"
	"strings"
	"unicode/utf16"
)

const (
	// maxName is the longest name that GET_LOCK takes.
	maxName = 64
	// hashChars is how much of a hashed key is the hash.
	hashChars = 32
)

// Key names a lock of GET_LOCK.
type Key struct {
	name string
	// fallback is for a server that refuses name. MySQL takes no character beyond U+FFFF, such
	// as an emoji, and MariaDB does.
	fallback string
}

// ExactKey passes name to the server as it is, for a lock that is shared with programs which
// call GET_LOCK themselves. It has 1 to 64 characters, and MySQL ignores their case.
func ExactKey(name string) Key { return Key{name: name} }

// NameKey returns the key that .NET's DistributedLock gives to name, so that programs in both
// languages exclude each other. Any name works, and case matters. If the server refuses that
// key, as MySQL does one with an emoji, a hashed one takes its place there.
func NameKey(name string) Key {
	lower := strings.ToLower(name)
	units := utf16.Encode([]rune(lower))
	start := string(utf16.Decode(units[:min(len(units), maxName-hashChars)]))
	key := Key{name: name}
	if name != lower || len(units) < 1 || len(units) > maxName {
		key.name = cmp.Or(start, "__empty__") + hash(name)
	}
	if narrow(key.name) != key.name {
		key.fallback = narrow(start) + hash(name)
	}
	return key
}

// narrow replaces the characters beyond U+FFFF.
func narrow(text string) string {
	return strings.Map(func(r rune) rune {
		if utf16.RuneLen(r) > 1 {
			return '?'
		}
		return r
	}, text)
}

// hash writes the name's hash as one little-endian number, from its lowest five bits upwards.
func hash(name string) string {
	const hashBytes = 20
	sum := sha512.Sum512([]byte(name))
	slices.Reverse(sum[:hashBytes])
	text := base32.StdEncoding.AppendEncode(nil, sum[:hashBytes]) // which starts with the highest bits
	slices.Reverse(text)
	return strings.ToLower(string(text))
}

// String returns the name that the server is asked for.
func (k Key) String() string { return k.name }
