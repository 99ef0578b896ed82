package httplock

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/middleware/internal/spelling"
)

// KeyFunc gives the name of a request's lock. An error refuses the request with
// 400, and "" lets it run unlocked. The built-in keys never give "".
//
// A function that calls [PathValue] or [Header] may be called again for the same
// request, and then gets other text from them.
type KeyFunc func(*http.Request) (string, error)

// keyError is a fault in a request's key, in words fit to show its sender.
type keyError string

func (e keyError) Error() string { return "httplock: " + string(e) }

var errNoPattern = errors.New("httplock: the request has no route pattern: wrap the handler, not the router")

// Route names the lock after the pattern that matched, such as
// "POST /accounts/{id}/close", so that the route runs one request at a time
// whatever its path values. chi's patterns have no method in them.
func Route() KeyFunc {
	return func(r *http.Request) (string, error) {
		if r.Pattern == "" {
			return "", errNoPattern
		}
		return r.Pattern, nil
	}
}

// PathValue gives a wildcard's value: "7" for /accounts/7 under /accounts/{id}.
//
// The client chooses that text, so a name must not start with it: use [Prefix]. A
// request that spells an integer or a UUID another way, such as 007, also takes the
// lock of the usual spelling.
func PathValue(name string) KeyFunc {
	must(name != "", "PathValue needs a name")
	missing := keyError(fmt.Sprintf("the path has no value for {%s}", name))
	return fromClient(func(r *http.Request) string { return r.PathValue(name) }, missing)
}

// Header gives a header's first value. The rules of [PathValue] apply to it too.
func Header(name string) KeyFunc {
	must(name != "", "Header needs a name")
	name = http.CanonicalHeaderKey(name)
	missing := keyError(fmt.Sprintf("the %s header is missing", name))
	if name == "Host" { // which net/http moves out of the header map
		return fromClient(func(r *http.Request) string { return r.Host }, missing)
	}
	return fromClient(func(r *http.Request) string { return r.Header.Get(name) }, missing)
}

// Fixed gives every request the lock called name.
func Fixed(name string) KeyFunc {
	must(name != "", "Fixed needs a name")
	return func(*http.Request) (string, error) { return name, nil }
}

// Prefix puts prefix, just as it is, before key's name: "account:" and "7" give
// "account:7". If key gives "", so does Prefix.
//
// An empty prefix says that the client is meant to choose the whole name.
func Prefix(prefix string, key KeyFunc) KeyFunc {
	must(key != nil, "Prefix got a nil key")
	return func(r *http.Request) (string, error) {
		name, err := prefixed(key, r)
		if err != nil || name == "" {
			return "", err
		}
		return prefix + name, nil
	}
}

var escapePart = strings.NewReplacer(`\`, `\\`, `:`, `\:`)

// Join puts colons between the names that keys give: "acme" and "7" give
// "acme:7". A colon or backslash within a name gets a backslash before it, so
// different parts never give the same lock. If any key gives "", so does Join.
func Join(keys ...KeyFunc) KeyFunc {
	must(len(keys) > 0, "Join needs a key")
	keys = slices.Clone(keys)
	must(!slices.ContainsFunc(keys, func(key KeyFunc) bool { return key == nil }), "Join got a nil key")
	joined := func(r *http.Request) (string, error) { return join(keys, r) }
	if isUnprefixed(keys[0]) {
		return unprefixed(joined).name
	}
	return joined
}

func join(keys []KeyFunc, r *http.Request) (string, error) {
	parts := make([]string, len(keys))
	for i, key := range keys {
		var err error
		if i == 0 {
			parts[i], err = key(r)
		} else {
			parts[i], err = prefixed(key, r)
		}
		if err != nil {
			return "", err
		}
		parts[i] = escapePart.Replace(parts[i])
	}
	if slices.Contains(parts, "") {
		return "", nil
	}
	return strings.Join(parts, ":"), nil
}

// fromClient returns a key that gives the client's text, which read takes from the request.
func fromClient(read func(*http.Request) string, missing keyError) KeyFunc {
	return unprefixed(func(r *http.Request) (string, error) {
		text := read(r)
		if text == "" {
			return "", missing
		}
		return textsOf(r).read(spelling.Read(r.Context(), text)), nil
	}).name
}
