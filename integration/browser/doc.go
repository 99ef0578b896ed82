// Package browser tests the dashboard in Chromium. If $QLOCK_SCREENSHOTS names a
// directory, the tests leave pictures of the pages there.
package browser
