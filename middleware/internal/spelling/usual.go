package spelling

import (
	"math/big"
	"regexp"
	"strings"

	"github.com/queuedlock/qlock/core"
)

// Usual returns the usual spellings of the ids that text can stand for, apart from text
// itself. There can be two, since 32 digits are both an integer and a UUID.
func Usual(text string) (others []string) {
	if len(text) > core.MaxNameLen {
		return nil
	}
	plain := strings.ToLower(strings.TrimSpace(text))
	for _, usual := range []string{integer(plain), uuid(plain)} {
		if usual != "" && usual != text {
			others = append(others, usual)
		}
	}
	return others
}

// UsualUUID is [Usual] for UUIDs alone.
func UsualUUID(text string) []string {
	if usual := uuid(strings.ToLower(strings.TrimSpace(text))); usual != "" && usual != text {
		return []string{usual}
	}
	return nil
}

// number matches what strconv, encoding/json or a SQL database may read as an integer. The
// exponent is short, or a few bytes could stand for a huge number.
var number = regexp.MustCompile(`^[+-]?(0x[\da-f_]+|0o[0-7_]+|0b[01_]+|[\d_]*\.?\d*(e[+-]?0*\d{1,2})?)$`)

// integer returns "" unless text is one. Leading zeros do not make it octal.
func integer(text string) string {
	if !number.MatchString(text) {
		return ""
	}
	value, ok := new(big.Rat).SetString(text)
	if !ok || !value.IsInt() {
		return ""
	}
	return value.RatString()
}

// uuid returns "" unless text is one.
func uuid(text string) string {
	const digits, usualLen = 32, 36
	text = strings.TrimPrefix(text, "urn:uuid:")
	hex := strings.ReplaceAll(text, "-", "")
	// In place of braces, github.com/google/uuid accepts any two bytes.
	if len(hex) != digits && len(text) == usualLen+2 {
		hex = strings.ReplaceAll(text[1:len(text)-1], "-", "")
	}
	hex = strings.TrimSuffix(strings.TrimPrefix(hex, "{"), "}")
	if len(hex) != digits || strings.Trim(hex, "0123456789abcdef") != "" {
		return ""
	}
	return hex[:8] + "-" + hex[8:12] + "-" + hex[12:16] + "-" + hex[16:20] + "-" + hex[20:]
}
