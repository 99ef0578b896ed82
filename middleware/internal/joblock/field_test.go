package joblock_test

import (
	"encoding/json"
	"strconv"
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
		{`{"owner.id": 7, "owner": 8}`, "owner.id", "7"},
		{`{"-": 7}`, "-", "7"},
		{`{"a,b": 7, "a": 8}`, "a,b", "7"}, // no struct tag can spell these two
		{`{"€": 7, "Field": 8}`, "€", "7"},
	} {
		got, err := joblock.FieldName(t.Context(), []byte(tc.document), "account:", tc.path)
		if want := "account:" + tc.want; got != want || err != nil {
			t.Errorf("%s in %s = %q, %v; want %q", tc.path, tc.document, got, err, want)
		}
	}
}

func TestFieldNameIsThatOfTheValueAStructGets(t *testing.T) {
	for _, document := range []string{
		`{"task_id": 7, "Task_id": 8}`,
		`{"Task_id": 8, "task_id": 7}`,
		`{"TASK_ID": 7}`,
		`{"task_id": 7, "ta\u017f\u212a_id": 8}`, // a long s and a Kelvin sign
		`{"task_id": 7, "taskid": 8, "task-id": 9}`,
		`{"task_id": 7, "task_id": null}`,
		`{"task_id": null, "task_id": 7}`,
		`{"owner": {"id": 7}, "OWNER": {"Id": 8}}`,
		`{"owner": {"id": 7}, "owner": {"name": "x"}}`,
		`{"owner": {"id": 7}, "owner": {"id": null}}`,
		`{"owner": {"id": 7}, "owner": null}`,
	} {
		var args struct {
			TaskID int `json:"task_id"`
			Owner  struct {
				ID int `json:"id"`
			} `json:"owner"`
		}
		if err := json.Unmarshal([]byte(document), &args); err != nil {
			t.Fatal(err)
		}
		path, want := "task_id", args.TaskID
		if want == 0 {
			path, want = "owner.id", args.Owner.ID
		}
		if got, err := joblock.FieldName(t.Context(), []byte(document), "", path); got != strconv.Itoa(want) || err != nil {
			t.Errorf("%s in %s = %q, %v; a struct gets %d", path, document, got, err, want)
		}
	}
}

func TestUnusableFieldIsAnErrorThatNamesTheCause(t *testing.T) {
	for document, cause := range map[string]string{
		`{}`:                   "missing",
		`null`:                 "missing",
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
		name, err := joblock.FieldName(t.Context(), []byte(document), "account:", "id")
		if err == nil || !strings.Contains(err.Error(), `field "id"`) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s = %q, %v; want an error with %q", document, name, err, cause)
		}
	}
}
