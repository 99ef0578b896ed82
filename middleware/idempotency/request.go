package idempotency

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

const (
	keyHeader = "Idempotency-Key"
	maxKeyLen = 255
)

// A key is a string of RFC 8941, as the draft has it, or the bare text that most clients send.
var (
	quotedKey = regexp.MustCompile(`^"([ !#-\[\]-~]|\\["\\])+"$`)
	bareKey   = regexp.MustCompile(`^[!#-+\--~]+$`) // a comma would be a proxy's join of two headers
)

var errBodyGone = errors.New("a middleware further out has read the body: put it inside this one, or have it restore the body")

type keyKey struct{}

// Key returns the idempotency key of the request that ctx belongs to, without quotes, or ""
// for one that is not guarded. Pass it on to a payment provider, or store it under a unique
// constraint together with the scope.
func Key(ctx context.Context) string {
	key, _ := ctx.Value(keyKey{}).(string)
	return key
}

// request is one that is guarded.
type request struct {
	*http.Request
	// id stands for the scope and the key, which may be secret, in Redis and in the lock's name.
	id string
	// fingerprint stands for the method, the target and the body.
	fingerprint string
}

func (g *guard) identify(w http.ResponseWriter, r *http.Request) (request, error) {
	key, err := parseKey(r.Header.Values(keyHeader))
	if err != nil {
		return request{}, err
	}
	body, err := g.readBody(w, r)
	if err != nil {
		return request{}, err
	}
	// A middleware further out may have parsed the body, and left only a form.
	form := ""
	if len(body) == 0 && r.ContentLength != 0 {
		form = r.PostForm.Encode()
		if r.ContentLength > 0 && form == "" || r.MultipartForm != nil && len(r.MultipartForm.File) > 0 {
			return request{}, errBodyGone
		}
	}
	// Unlike the URL, RequestURI is not changed by http.StripPrefix. Only a server sets it.
	target := r.URL.RequestURI()
	if strings.HasPrefix(r.RequestURI, "/") {
		target = r.RequestURI
	}

	r = r.WithContext(context.WithValue(r.Context(), keyKey{}, key))
	r.Body = io.NopCloser(bytes.NewReader(body))
	scope, err := g.scope(r)
	if err != nil {
		return request{}, errNoScope // its text is not for the client
	}
	r.Body = io.NopCloser(bytes.NewReader(body)) // scope may have read it
	return request{Request: r, id: digest(scope, key), fingerprint: digest(r.Method, target, string(body), form)}, nil
}

func parseKey(values []string) (string, error) {
	if len(values) == 0 {
		return "", errNoKey
	}
	key := strings.TrimSpace(values[0])
	switch {
	case len(values) > 1 || len(key) > 2*maxKeyLen+2:
		return "", errBadKey
	case quotedKey.MatchString(key):
		key, _ = strconv.Unquote(key) // its two escapes are also Go's
	case !bareKey.MatchString(key):
		return "", errBadKey
	}
	if len(key) > maxKeyLen {
		return "", errBadKey
	}
	return key, nil
}

func (g *guard) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	limit := int64(g.config.maxRequest)
	switch {
	case r.ContentLength > limit:
		return nil, errTooLarge(limit)
	case r.Body == nil:
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, errTooLarge(tooLarge.Limit)
	} else if err != nil {
		return nil, errBadBody
	}
	return body, nil
}

// digest hashes each part with its length, so that no two lists give the same input.
func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
