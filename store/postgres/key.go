package postgres

import (
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Key names an advisory lock. PostgreSQL has two kinds, which never meet: one bigint, and
// two ints.
type Key struct {
	bits int64
	pair bool
}

// IntKey returns the key of one bigint.
func IntKey(n int64) Key { return Key{bits: n} }

// PairKey returns the key of two ints.
func PairKey(a, b int32) Key { return Key{bits: int64(a)<<32 | int64(uint32(b)), pair: true} }

var hexKey = regexp.MustCompile(`^[[:xdigit:]]{8},?[[:xdigit:]]{8}$`)

// NameKey returns the key that .NET's DistributedLock gives to name, with hashing allowed, so
// that programs in both languages exclude each other. Names of up to nine ASCII characters
// never share a key. Longer ones are hashed to 64 bits, unless they spell a key in hexadecimal.
func NameKey(name string) Key {
	const bitsEach, mostChars = 7, 9
	switch {
	case len(name) <= mostChars && !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }):
		var bits uint64
		for _, char := range []byte(name) {
			bits = bits<<bitsEach | uint64(char)
		}
		rest := bitsEach * (mostChars - len(name))
		return Key{bits: int64(bits<<1<<rest | (1<<rest - 1)), pair: true} // a zero ends the name, and ones fill up
	case hexKey.MatchString(name):
		bits, _ := strconv.ParseUint(strings.Replace(name, ",", "", 1), 16, 64)
		return Key{bits: int64(bits), pair: name[8] == ','}
	default:
		sum := sha1.Sum([]byte(name))
		return IntKey(int64(binary.LittleEndian.Uint64(sum[:])))
	}
}

// String returns the key as the arguments of PostgreSQL's functions, such as "7" or "3, -1".
func (k Key) String() string {
	if k.pair {
		return fmt.Sprintf("%d, %d", int32(k.bits>>32), int32(k.bits))
	}
	return strconv.FormatInt(k.bits, 10)
}
