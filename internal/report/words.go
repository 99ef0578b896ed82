package report

import (
	"slices"
	"strconv"
	"strings"
)

// Words is a search. It matches a text that has all its words, in any order and case.
type Words []string

// NewWords splits what a person typed.
func NewWords(text string) Words { return strings.Fields(strings.ToLower(text)) }

// Match reports whether text has all the words.
func (w Words) Match(text string) bool {
	text = strings.ToLower(text)
	return !slices.ContainsFunc(w, func(word string) bool { return !strings.Contains(text, word) })
}

// matchRequest searches the request's job and client. A token counts only when it is
// given whole, since its digits would match most short ids.
func (w Words) matchRequest(r Request) bool {
	text := r.Client.Label + " " + r.Client.Host + ":" + strconv.Itoa(r.Client.PID)
	if r.Job != nil {
		text += " " + r.Job.Queue + "/" + r.Job.ID
	}
	if len(w) == 1 && (w[0] == strings.ToLower(r.Client.ID) || r.Token != 0 && w[0] == strconv.FormatInt(r.Token, 10)) {
		return true
	}
	return w.Match(text)
}
