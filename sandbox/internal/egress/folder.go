package egress

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
)

// downloadHeaders are all that a request to a folder keeps. Others could give a
// storage service another method, bucket or account.
var downloadHeaders = []string{"Accept", "Accept-Encoding", "Range", "User-Agent"}

// isDownload reports whether r only reads a file in folder, however the server
// decodes or cleans its path.
func isDownload(r *http.Request, folder string) bool {
	reads := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength == 0
	unambiguous := path.Clean(r.URL.Path) == r.URL.Path && !strings.ContainsAny(r.URL.Path, `\;%`)
	return reads && unambiguous && strings.HasPrefix(r.URL.EscapedPath(), folder)
}

// asDownload returns a copy of r that has only downloadHeaders.
func asDownload(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return !slices.Contains(downloadHeaders, name) })
	return r
}
