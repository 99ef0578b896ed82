package redisx

import "testing"

// A call sends its script on this reply, unless it has run out of time. The next call then does.
func TestAMissingScriptIsNoLastingRefusal(t *testing.T) {
	if got := ClassifyReply("NOSCRIPT No matching script. Please use EVAL."); got != TransientRefusal {
		t.Errorf("got the kind %d, want a transient refusal", got)
	}
}
