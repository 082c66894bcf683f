// Package console is a read-only web page of a cluster, and the JSON that it polls.
package console

import (
	"embed"
	"io/fs"
	"net/http"

	"github.com/tamp/tamp/pkg/client"
)

//go:embed assets
var assets embed.FS

// contentPolicy lets the page load only its own files. Requiring trusted types, and
// allowing none, makes the browser refuse every way of turning a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the console. It answers only GET, and leaves authentication to the
// caller. It asks the cluster nothing while nobody looks.
func Handler(c *client.Client) http.Handler {
	mux := http.NewServeMux()
	(&api{client: c}).register(mux)
	files, _ := fs.Sub(assets, "assets") // fails only for a malformed name
	mux.Handle("/", http.FileServerFS(files))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		if r.Method != http.MethodGet {
			header.Set("Allow", http.MethodGet)
			http.Error(w, "the console is read-only; use GET", http.StatusMethodNotAllowed)
			return
		}
		mux.ServeHTTP(w, r)
	})
}
