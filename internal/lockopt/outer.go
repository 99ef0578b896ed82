package lockopt

// OuterLease is the key under which a lease's context has the *core.Lease that was held around it.
type OuterLease struct{}
