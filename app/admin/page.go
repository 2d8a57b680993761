package admin

import (
	"crypto/sha256"
	_ "embed" // the page's files
	"encoding/base64"
	"net/http"
	"strings"
	"sync"

	"github.com/edgepost/edgepost/app/internal/web"
)

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageStyle string
	//go:embed page/text.js
	textScript string
	//go:embed page/trend.js
	trendScript string
	//go:embed page/page.js
	pageScript string
)

// assemblePage makes one document of the files, so that it costs one request
// and names no path of its own. The policy admits its style and its script by
// their hashes, and forbids that script to turn any string into markup.
var assemblePage = sync.OnceValues(func() (document, policy string) {
	// A browser hashes with line feeds, whatever a checkout made of them.
	unix := strings.NewReplacer("\r\n", "\n")
	style, script := unix.Replace(pageStyle), unix.Replace(textScript+trendScript+pageScript)
	document = strings.NewReplacer("/*style*/", style, "/*script*/", script).Replace(pageHTML)
	return document, "default-src 'none'; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'" +
		"; require-trusted-types-for 'script'; trusted-types 'none'"
})

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// page needs no token, since it holds nothing of the node. Its script asks for the token.
func page(*web.Request) (any, error) {
	document, policy := assemblePage()
	return web.Reply{
		Status: http.StatusOK, Type: "text/html; charset=utf-8",
		Header: http.Header{"Content-Security-Policy": {policy}, "Referrer-Policy": {"same-origin"}},
		Body:   strings.NewReader(document), Size: int64(len(document)),
	}, nil
}
