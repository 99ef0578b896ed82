package mysql

import (
	"crypto/sha512"
	"math/big"
	"slices"
	"strings"
	"unicode/utf16"
)

// maxName is the longest name that GET_LOCK takes.
const maxName = 64

// Key names a lock of GET_LOCK.
type Key struct{ name string }

// ExactKey passes name to the server as it is, for a lock that is shared with programs which
// call GET_LOCK themselves. It has 1 to 64 characters, and MySQL ignores their case.
func ExactKey(name string) Key { return Key{name} }

// NameKey returns the key that .NET's DistributedLock gives to name, so that programs in both
// languages exclude each other. Any name works, and case matters.
func NameKey(name string) Key {
	const alphabet, hashBytes, hashChars = "abcdefghijklmnopqrstuvwxyz234567", 20, 32
	lower := strings.ToLower(name)
	units := utf16.Encode([]rune(lower))
	if name == lower && len(units) >= 1 && len(units) <= maxName {
		return Key{name}
	}
	key := []byte(string(utf16.Decode(units[:min(len(units), maxName-hashChars)])))
	if name == "" {
		key = []byte("__empty__")
	}
	// The hash is one little-endian number, written from its lowest five bits upwards.
	sum := sha512.Sum512([]byte(name))
	slices.Reverse(sum[:hashBytes])
	hash := new(big.Int).SetBytes(sum[:hashBytes])
	for range hashChars {
		key = append(key, alphabet[hash.Uint64()%32])
		hash.Rsh(hash, 5)
	}
	return Key{string(key)}
}

// String returns the name that the server gets.
func (k Key) String() string { return k.name }
