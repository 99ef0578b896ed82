package redisstore

import "testing"

func TestCheckWarnsOfVersionsOlderThanTheOldestTested(t *testing.T) {
	for version, old := range map[string]bool{"": true, "5.0.14": true, "6.0.20": true, "6.2.6": false, "7.0.15": false, "10.0.0": false} {
		var r report
		new(Store).examineSettings(&r, map[string]string{"redis_version": version})
		if f := r.findings[0]; f.Topic != "version" || f.Danger != old {
			t.Errorf("version %q: %+v", version, f)
		}
	}
}
