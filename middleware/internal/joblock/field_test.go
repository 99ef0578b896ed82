package joblock_test

import (
	"strings"
	"testing"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

func TestFieldNameIsWhatAPersonExpects(t *testing.T) {
	for _, tc := range []struct{ document, path, want string }{
		{`{"id": 7}`, "id", "7"},
		{`{"id": "7"}`, "id", "7"},
		{`{"id": 7.0}`, "id", "7"},
		{`{"id": 0.7E+1}`, "id", "7"},
		{`{"id": -7.50}`, "id", "-7.5"},
		{`{"id": 0}`, "id", "0"},
		{`{"id": 9007199254740993}`, "id", "9007199254740993"},
		{`{"id": 1e21}`, "id", "1000000000000000000000"},
		{`{"id": "007"}`, "id", "007"},
		{`{"id": "caf\u00e9 {x}"}`, "id", "café {x}"},
		{`{"id": 1, "id": 2}`, "id", "2"}, // as the handler's decoder sees it
		{`{"owner": {"id": 7}}`, "owner.id", "7"},
		{`{"owner.id": 7}`, "owner.id", "7"},
	} {
		got, err := joblock.FieldName([]byte(tc.document), "account:", tc.path)
		if want := "account:" + tc.want; got != want || err != nil {
			t.Errorf("%s in %s = %q, %v; want %q", tc.path, tc.document, got, err, want)
		}
	}
}

func TestUnusableFieldIsAnErrorThatNamesTheCause(t *testing.T) {
	for document, cause := range map[string]string{
		`{}`:                   "missing",
		`null`:                 "missing",
		`{"ID": 7}`:            "missing",
		`{"id": null}`:         "null",
		`{"id": ""}`:           "empty",
		`{"id": true}`:         "neither a string nor a number",
		`{"id": [7]}`:          "neither a string nor a number",
		`{"id": 1e999999999}`:  "too long",
		`{"id": 1e-999999999}`: "too long",
		`[7]`:                  "not in a JSON object",
		`{"id": 7`:             "not in a JSON object",
		``:                     "not in a JSON object",
	} {
		name, err := joblock.FieldName([]byte(document), "account:", "id")
		if err == nil || !strings.Contains(err.Error(), `field "id"`) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s = %q, %v; want an error with %q", document, name, err, cause)
		}
	}
}
