// Package httpx has what the HTTP middlewares share.
package httpx

import "net/http"

// RemoveUploads deletes the temporary files of a form that was parsed on a copy
// of the request. net/http does so only for the original.
func RemoveUploads(copied, original *http.Request) {
	if form := copied.MultipartForm; form != nil && form != original.MultipartForm {
		_ = form.RemoveAll() // as net/http does: there is nobody to tell
	}
}

// IsSafe reports whether a method is one that changes nothing.
func IsSafe(method string) bool {
	return method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions || method == http.MethodTrace
}
