package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text returns s if it shows as what it is, and otherwise s as a quoted Go
// string. Control and direction characters never come through, and no two
// strings give the same result.
func Text(s string) string {
	if s != "" && s[0] != '"' && s == strings.TrimSpace(s) && s == Message(s) {
		return s
	}
	return strconv.Quote(s)
}

// Message escapes the hidden characters of a message that may embed users' text, and replaces
// what is not UTF-8.
func Message(s string) string {
	return escape(s, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// WriteJSON writes v as one line that is safe for a terminal. By itself,
// encoding/json lets C1 controls and direction characters through.
func WriteJSON[T any](w io.Writer, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, escape(string(data), func(r rune) (escaped string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	}))
	return err
}

// isHidden reports whether r, which is at s[i], would not show. A joiner between two
// emoji does show: it makes them one.
func isHidden(s string, i int, r rune) bool {
	const joiner, emojiStyle = '\u200d', '\ufe0f'
	if r != joiner {
		return !strconv.IsPrint(r)
	}
	before, _ := utf8.DecodeLastRuneInString(s[:i])
	after, _ := utf8.DecodeRuneInString(s[i+utf8.RuneLen(joiner):])
	isSymbol := func(r rune) bool {
		return r != utf8.RuneError && r > unicode.MaxLatin1 && unicode.In(r, unicode.So, unicode.Sk)
	}
	return !isSymbol(after) || !isSymbol(before) && before != emojiStyle
}

func escape(s string, spell func(rune) string) string {
	var b bytes.Buffer
	for i, r := range s {
		if isHidden(s, i, r) {
			b.WriteString(spell(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Duration gives d to the precision that a person wants, such as "4.2s" or "3h05m".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
	}
}

// Number groups the digits of a count in threes.
func Number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", Number(n/1000), n%1000)
}

// Count gives n with a regular noun, such as "1 lock" or "1,200 locks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}
