package httplock

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/spelling"
)

const prefixAdvice = `the lock's name starts with text that the client chooses, so a request could take any lock: ` +
	`put the key in a Prefix, or in Prefix("", key) if that is meant`

var errUnprefixed = errors.New("httplock: " + prefixAdvice)

// naming finds the lock names of one request.
type naming struct {
	key KeyFunc
	// request is the original until the key has run, and then the copy that the key got. The
	// handler must get that too, since the key may have parsed its form or replaced its body.
	request *http.Request
	called  bool
}

// names returns the request's lock name, and those of its other spellings.
func (n *naming) names() (name string, aliases []string, err error) {
	ctx, texts := n.request.Context(), &clientTexts{}
	name, aliases, err = spelling.Names(context.WithValue(ctx, clientTextsKey{}, texts), spelling.Usual, n.call)
	n.request = n.request.WithContext(ctx)
	tooLong := func(name string) bool { return len(name) > core.MaxNameLen }
	switch {
	case err != nil:
		return "", nil, err
	case tooLong(name) || slices.ContainsFunc(aliases, tooLong):
		return "", nil, keyError("the key of this request is too long")
	case texts.start(name) && n.followsTheClient():
		return "", nil, errUnprefixed
	}
	return name, aliases, nil
}

// call calls the key. Only the first call has the request's true values, so the handler must
// not see what a later one changes. But a key that reads the body puts a new one in its place.
func (n *naming) call(ctx context.Context) (string, error) {
	if !n.called {
		n.called, n.request = true, n.request.WithContext(ctx)
		return n.key(n.request)
	}
	clone := n.request.Clone(ctx)
	defer func() { n.request.Body = clone.Body }()
	return n.key(clone)
}

// followsTheClient reports whether the name starts with the client's text even if that is
// altered. It tells a key that returns the text from one that gives "page:page" by chance.
func (n *naming) followsTheClient() bool {
	texts := &clientTexts{altered: true}
	name, err := n.call(context.WithValue(n.request.Context(), clientTextsKey{}, texts))
	return err == nil && texts.start(name)
}

// clientTexts are those that a key has read from the request outside any Prefix.
type clientTexts struct {
	altered bool // the key gets each with another first byte

	prefixes atomic.Int32 // how many the key is now inside

	mu   sync.Mutex // a key may read on several goroutines
	bare []string
}

type clientTextsKey struct{}

// textsOf gives a throw-away value if the key was not called by a guard.
func textsOf(r *http.Request) *clientTexts {
	if r != nil {
		if texts, ok := r.Context().Value(clientTextsKey{}).(*clientTexts); ok {
			return texts
		}
	}
	return &clientTexts{}
}

// read returns what the key must use for text, which is not empty.
func (c *clientTexts) read(text string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.prefixes.Load() > 0 {
		return text
	}
	if c.altered {
		text = alter(text)
	}
	c.bare = append(c.bare, text)
	return text
}

// alter changes the first byte to a digit. That leaves an integer, a UUID or a slug valid,
// for a key that checks its form.
func alter(text string) string {
	if text[0] == '1' {
		return "2" + text[1:]
	}
	return "1" + text[1:]
}

// prefixed calls key for a part of a name that something else comes before.
func prefixed(key KeyFunc, r *http.Request) (string, error) {
	texts := textsOf(r)
	texts.prefixes.Add(1)
	defer texts.prefixes.Add(-1)
	return key(r)
}

// start reports whether name starts with one of the texts, in any case and escaped or not.
func (c *clientTexts) start(name string) bool {
	return slices.ContainsFunc(c.bare, func(text string) bool {
		name, text := strings.ToLower(name), strings.ToLower(text)
		return strings.HasPrefix(name, text) || strings.HasPrefix(name, escapePart.Replace(text))
	})
}

// unprefixed is a built-in key whose name starts with the client's text. As a KeyFunc it is
// its method value, and all of those have the same code, by which isUnprefixed knows them.
type unprefixed KeyFunc

func (key unprefixed) name(r *http.Request) (string, error) { return key(r) }

// isUnprefixed does not call key, which may be the user's.
func isUnprefixed(key KeyFunc) bool {
	return reflect.ValueOf(key).Pointer() == reflect.ValueOf(unprefixed(nil).name).Pointer()
}
