package faults

import (
	"testing"

	"github.com/queuedlock/qlock/integration/release"
)

// Half of the workers are built from the released commit, as in a rolling deploy.
func TestSoakBesideTheRelease(t *testing.T) {
	suite(t, onRedis, soakLength(t)/4, release.Build(t, release.Checkout(t), "test -c", "./faults"))
}
