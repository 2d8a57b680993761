package webhook

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

const (
	defaultConcurrency = 8
	defaultTimeout     = 30 * time.Second
)

// Options are a route's settings. Only the endpoint's URL is needed.
type Options struct {
	// Endpoint's password file holds the password of the URL's user. If the URL has no
	// user, it holds the Secret.
	Endpoint bridge.Endpoint
	// Secret is whsec_ and a key in base 64, or several with spaces between them. With
	// none, requests have no signature.
	Secret string
	// Headers go with each request.
	Headers map[string]string
	// Concurrency is how many requests may be out at once. The default is 8.
	Concurrency int
	// Ordered and Global are the route's, and say which messages wait for each other.
	Ordered, Global bool
}

// BatchTimeout returns the timeout that a route needs for each request to have this
// one, or 30 seconds if it is zero. Requests start in the first half of a batch's time
// and may take half of it, so the last has as long as the first.
func BatchTimeout(request time.Duration) time.Duration {
	return 2 * min(cmp.Or(request, defaultTimeout), math.MaxInt64/2)
}

// New checks the options, and opens no file and no connection.
func New(o Options) (*Destination, error) {
	target, err := parseURL(o.Endpoint.URL)
	if err != nil {
		return nil, err
	}
	headers, err := parseHeaders(o.Headers)
	if err != nil {
		return nil, err
	}
	_, err = parseSecrets(o.Secret)
	switch {
	case o.Secret != "" && err != nil:
		return nil, bridge.Malformed("secret", "%w", err)
	case o.Secret != "" && o.Endpoint.PasswordFile != "" && target.User == nil:
		return nil, bridge.Malformed("password-file", "the URL has no user, so this file would hold the secret, which is set too: add a user, or remove one of them")
	case target.User != nil && headers["Authorization"] != nil:
		return nil, bridge.Malformed("headers", "Authorization is set by the login in the URL: remove one of them")
	case target.Scheme == "http" && o.Endpoint.HasCertificates():
		return nil, bridge.Malformed("to", "ca, cert and key need a URL that starts with https://")
	case o.Concurrency < 0:
		return nil, bridge.Malformed("concurrency", "it is %d, and must be positive", o.Concurrency)
	}
	o.Concurrency = cmp.Or(o.Concurrency, defaultConcurrency)
	return &Destination{options: o, target: target, headers: headers, proxy: http.ProxyFromEnvironment}, nil
}

// parseURL shows no part of text in its errors, unlike [url.Parse].
func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || strings.ContainsAny(text, "# ") {
		return nil, bridge.Malformed("to", "the URL is malformed: write a space, a # or a %% in it, and a / or a ? in its password, as %%20, %%23, %%25, %%2F and %%3F")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16)
	switch {
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, bridge.Malformed("to", "the URL must start with http:// or https:// and a host")
	case strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII }):
		return nil, bridge.Malformed("to", "the URL's host is not ASCII: use its xn-- form")
	case err != nil || port == 0:
		return nil, bridge.Malformed("to", "the URL's port must be from 1 to 65535")
	}
	return u, nil
}

// framingHeaders belong to HTTP itself.
var framingHeaders = []string{
	"Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

func parseHeaders(given map[string]string) (http.Header, error) {
	headers := http.Header{}
	for _, written := range slices.Sorted(maps.Keys(given)) {
		name, value := http.CanonicalHeaderKey(written), given[written]
		switch {
		case name == "" || escapeName(name) != name:
			// A whole line may stand in the name's place, with its secret.
			return nil, bridge.Malformed("headers", "a name is empty, or has a character that HTTP forbids there, such as a space or a colon")
		case slices.Contains(framingHeaders, name), strings.HasPrefix(name, "Webhook-"), strings.HasPrefix(name, "Edgepost-"):
			return nil, bridge.Malformed("headers", "%s is reserved", written)
		case headers[name] != nil:
			return nil, bridge.Malformed("headers", "%s is given twice", written)
		case strings.ContainsFunc(value, unicode.IsControl):
			return nil, bridge.Malformed("headers", "the value of %s has a line break or another control character", written)
		}
		headers.Set(name, strings.TrimSpace(value))
	}
	return headers, nil
}
