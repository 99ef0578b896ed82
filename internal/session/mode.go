package session

// Mode has the settings of a request that only qlock's own packages can give.
type Mode struct {
	// BestEffort is for a lock that only saves work, so that a second holder does no
	// harm. It is granted during a quarantine too.
	BestEffort bool
	// Supervisor is for work that does not stop with its context, such as another process.
	// It is called with each new request. A revocation of that is confirmed only by its
	// release, which must come before [View.SafeUntil].
	Supervisor func(*Request)
}

// WithMode returns an option of the type O, which is core.Option. That type's parameter is
// not exported, so this reaches it by its method.
func WithMode[O ~func(P), P interface{ SetMode(Mode) }](mode Mode) O {
	return func(options P) { options.SetMode(mode) }
}
