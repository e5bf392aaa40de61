package dashboard

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"net/http"
	"time"
)

var (
	//go:embed assets/base.css
	baseCSS []byte
	//go:embed assets/parts.css
	partsCSS []byte
	//go:embed assets/live.js
	liveJS []byte
	//go:embed assets/forms.js
	formsJS []byte
	//go:embed assets/icon.svg
	iconSVG []byte
)

type asset struct {
	contentType string
	content     []byte
}

var assets = map[string]asset{
	"base.css":  {"text/css; charset=utf-8", baseCSS},
	"parts.css": {"text/css; charset=utf-8", partsCSS},
	"live.js":   {"text/javascript; charset=utf-8", liveJS},
	"forms.js":  {"text/javascript; charset=utf-8", formsJS},
	"icon.svg":  {"image/svg+xml", iconSVG},
}

func (a asset) serve(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", a.contentType)
	w.Header().Set("Cache-Control", "private, no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.8x"`, sha256.Sum256(a.content)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(a.content))
	return nil
}
