package store

// Quarantine says for how long a backend grants nothing after it may have lost data.
type Quarantine int

// The kinds of quarantine.
const (
	// DefaultQuarantine lasts a liveness timeout, but under a second on a new server.
	DefaultQuarantine Quarantine = iota
	// StrictQuarantine lasts a liveness timeout on a new server too.
	StrictQuarantine
	// NoQuarantine accepts a second holder.
	NoQuarantine
)
