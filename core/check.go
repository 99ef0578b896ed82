package core

import "context"

// Finding is one result of [Client.Check].
type Finding struct {
	// Node is the address of the Redis primary, or the name of the database.
	Node string
	// Topic is what was checked, in one word, such as "eviction".
	Topic string
	// Detail says what was found, and what to do about it.
	Detail string
	// Danger says that it endangers locks, or slows them down.
	Danger bool
}

// Check looks for what endangers locks or slows them down, and returns what is in order too.
// On each Redis primary it checks the version, the eviction policy, the replicas, the user's
// ACL and Pub/Sub. On a database it checks the tables, the durability, whether it takes
// writes, and notifications.
func (c *Client) Check(ctx context.Context) ([]Finding, error) {
	if c.session.Closed() {
		return nil, ErrClosed
	}
	found, err := c.session.Store().Check(ctx)
	findings := make([]Finding, len(found))
	for i, f := range found {
		findings[i] = Finding(f)
	}
	return findings, err
}
