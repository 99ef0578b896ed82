// Package topologies tests qlock on real servers, set up in the ways that Redis
// is run: Sentinel, Cluster, ACLs, TLS and others. QLOCK_REDIS_SERVER names the
// server's binary.
package topologies
