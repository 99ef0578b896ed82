package idempotency

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
	"github.com/queuedlock/qlock/middleware/internal/httpx"
)

const (
	keyHeader = "Idempotency-Key"
	maxKeyLen = 255
	// maxHeaderLen leaves room for escapes and parameters.
	maxHeaderLen = 4 * maxKeyLen
)

// The grammar of RFC 8941. An item may have parameters, which say nothing here.
const (
	quoted    = `"(?:[ !#-\[\]-~]|\\["\\])*"`
	value     = quoted + `|-?\d+(?:\.\d+)?|[A-Za-z*][\w!#$%&'*+.^|~:/\x60-]*|:[A-Za-z\d+/=]*:|\?[01]`
	parameter = `; *[a-z*][a-z\d_.*-]*(?:=(?:` + value + `))?`
)

// A key is a string of RFC 8941, as the draft has it, or the bare text that most clients send.
var (
	quotedKey = regexp.MustCompile(`^(` + quoted + `)(?:` + parameter + `)*$`)
	bareKey   = regexp.MustCompile(`^[!#-+\--~]+$`) // a comma would be a proxy's join of two headers
)

var errBodyGone = errors.New("a middleware further out has read the body: put it inside this one, or have it restore the body")

// identity is what a guarded request's context has of it.
type identity struct {
	key string
	// id stands for the scope and the key, which may be secret, in the record's key and the lock's name.
	id string
	// tx is nil without [WithTransaction]. So a guard further in hides an outer one's, whose
	// rollback would undo work that the inner one has recorded.
	tx *sqlstore.Tx
}

type identityKey struct{}

func identityOf(ctx context.Context) identity {
	found, _ := ctx.Value(identityKey{}).(identity)
	return found
}

// Key returns the idempotency key of the request that ctx belongs to, without quotes, or ""
// for one that is not guarded. Two users can send the same key, so use [ID] outside the request.
func Key(ctx context.Context) string { return identityOf(ctx).key }

// ID returns 64 hexadecimal digits that stand for the scope and the key of the request that ctx
// belongs to, or "" for one that is not guarded. Pass it on to a payment provider, or store it
// under a unique constraint.
func ID(ctx context.Context) string { return identityOf(ctx).id }

// request is one that is guarded.
type request struct {
	*http.Request
	id          string
	fingerprint fingerprint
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

	// Each reader gets a copy, with the whole body.
	copyAs := func(who identity) *http.Request {
		copied := r.WithContext(context.WithValue(r.Context(), identityKey{}, who))
		copied.Body = io.NopCloser(bytes.NewReader(body))
		return copied
	}
	asked := copyAs(identity{key: key})
	defer httpx.RemoveUploads(asked, r)
	// An empty scope is what a lookup gives for a user who is not signed in, and all those would share it.
	scope, err := g.scope(asked)
	if err != nil || scope == "" {
		return request{}, errNoScope // its text is not for the client
	}
	id := digest(scope, key)
	return request{Request: copyAs(identity{key: key, id: id}), id: id, fingerprint: newFingerprint(r, body, form)}, nil
}

func parseKey(values []string) (string, error) {
	if len(values) == 0 {
		return "", errNoKey
	}
	key := strings.TrimSpace(values[0])
	if len(values) > 1 || len(key) > maxHeaderLen {
		return "", errBadKey
	}
	if item := quotedKey.FindStringSubmatch(key); item != nil {
		key, _ = strconv.Unquote(item[1]) // its two escapes are also Go's
	} else if !bareKey.MatchString(key) {
		return "", errBadKey
	}
	if key == "" || len(key) > maxKeyLen {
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
	// A buffer that grew with the body would leave as much again behind.
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, limit))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, errTooLarge(tooLarge.Limit)
	} else if err != nil {
		return nil, errBadBody
	}
	return body.Bytes(), nil
}
