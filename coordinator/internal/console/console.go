// Package console serves the web console: one page, its styles and its ES
// modules, all embedded and sent as they are written.
//
// The page is an ordinary client of the HTTP API, and holds no authority of its
// own. It shows text from models and repositories, so it makes elements only
// with createElement and text nodes, and its policy has the browser refuse
// every other way.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed static
var static embed.FS

// policy allows the console's own files and the API. Images may also be blobs, which
// is how plots arrive. Since it allows no Trusted Types policy, nothing can turn a
// string into markup or code.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// mediaTypes doesn't depend on the host's mime.types, as package mime does. A
// browser refuses a module of the wrong type.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Handler serves the page at "/" and its files under "/assets/". Every other
// path is a 404. It asks for no key, since the files hold no data.
func Handler() http.Handler { return http.HandlerFunc(serve) }

func serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")

	name := r.URL.Path
	if name == "/" {
		name = "/index.html"
	} else if !strings.HasPrefix(name, "/assets/") {
		http.NotFound(w, r)
		return
	}
	// An embed.FS refuses folders and every name with "..".
	content, err := static.ReadFile("static" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the console's files can only be read", http.StatusMethodNotAllowed)
		return
	}

	// The browser asks each time, so an upgrade never mixes old and new modules.
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	header.Set("Content-Type", mediaTypes[path.Ext(name)])
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}
