package connect

import "testing"

func TestAnOlderRedisThatLacksInfoIsNoOutage(t *testing.T) {
	if reply := "ERR unknown command `info`, with args beginning with: `cluster`, "; !infoRefused.MatchString(reply) {
		t.Errorf("%q counts as an outage", reply)
	}
}
