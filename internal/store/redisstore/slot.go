package redisstore

import "strings"

const crcPolynomial = 0x1021

// sameSlotKey returns a key that nothing uses, in the cluster slot of key. Redis lets a
// script touch a missing key only if its slot is not on the way to another node,
// so the script can find that out with no harm done.
func sameSlotKey(key string) string {
	// A hash tag that is in key decides the slot of any longer key too. Without
	// one the whole key does, so two more bytes must bring its checksum back.
	want := crc16(key)
	for range 16 {
		want = want>>1 ^ want&1*(crcPolynomial>>1|0x8000) // one step of the checksum, backwards
	}
	for stem := key + "\x00twin"; ; stem += "_" {
		bits := crc16(stem) ^ want
		if suffix := string([]byte{byte(bits >> 8), byte(bits)}); !strings.Contains(suffix, "}") {
			return stem + suffix
		}
	}
}

// crc16 is the checksum from which Redis takes a key's slot.
func crc16(text string) (crc uint16) {
	for i := range len(text) {
		crc ^= uint16(text[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*crcPolynomial
		}
	}
	return crc
}
