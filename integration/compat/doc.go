// Package compat checks that the public packages still offer the API of the last
// release. It has only tests.
package compat
