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

// match reports whether the texts have all the words between them.
func (w Words) match(texts ...string) bool {
	text := strings.ToLower(strings.Join(texts, " "))
	return !slices.ContainsFunc(w, func(word string) bool { return !strings.Contains(text, word) })
}

// isWhole reports whether the search is one of the texts. Numbers are compared so, since their digits
// would match most short ids.
func (w Words) isWhole(texts ...string) bool {
	return len(w) == 1 && slices.ContainsFunc(texts, func(text string) bool { return strings.EqualFold(text, w[0]) })
}

// MatchLock searches what a list shows of a lock's name and its holder.
func (w Words) MatchLock(l Lock) bool {
	if l.Holder == nil {
		return w.match(l.Name, Text(l.Name))
	}
	client := l.Holder.Client
	withoutProcess := slices.DeleteFunc(slices.Clone(w), func(word string) bool {
		return Words{word}.isWhole(client.Host, client.Process())
	})
	return withoutProcess.match(l.Name, Text(l.Name), client.Label, Text(client.Label))
}

// matchRequest searches what a table shows of a request, other than times, both as it is shown and as it is.
func (w Words) matchRequest(r Request) bool {
	texts := append(r.Notes(), r.Who(), r.Client.String(), r.Client.Label, r.Client.Host, string(r.State))
	if r.Job != nil {
		texts = append(texts, r.Job.Queue+"/"+r.Job.ID)
	}
	for key, value := range r.Metadata {
		texts = append(texts, key+"="+value)
	}
	return w.match(texts...) || w.isWhole(r.Client.ID) || r.Token != 0 && w.isWhole(strconv.FormatInt(r.Token, 10))
}
