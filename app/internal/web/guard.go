package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/edgepost/edgepost/app/internal/api"
)

// Guard says who may call. Its fields are described at admin.Options.
type Guard struct {
	Token       string
	Hosts       []string
	AllowRemote bool
}

// admit checks the host, the origin and, unless the route is open, the token.
func (g Guard) admit(r *Request, open bool) error {
	local := r.Context().Value(http.LocalAddrContextKey)
	tcp, _ := local.(*net.TCPAddr)
	remote := tcp != nil && !tcp.IP.IsLoopback()
	_, unix := local.(*net.UnixAddr)

	// No browser reaches a Unix socket. On a network a node has names that it
	// cannot know, and a page that took one over would still lack the token.
	anyHost := unix || remote && g.Token != "" && len(g.Hosts) == 0
	if host := hostname(r.Host); !anyHost && !g.knows(host) {
		return forbidden("host %.100q is foreign: call localhost or an IP address, or list the name among the allowed hosts", host)
	}
	if err := checkOrigin(r.Request); err != nil {
		return err
	}
	switch {
	case open:
		return nil
	case g.Token != "":
		return g.checkToken(r)
	case remote && !g.AllowRemote:
		return forbidden("the request came over the network, and the node has no token: give it one, or call it on loopback")
	}
	return nil
}

// knows reports whether host is safe from DNS rebinding, which needs a name
// that the attacker owns.
func (g Guard) knows(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil || host == "" || api.Loopback(host) {
		return true
	}
	return slices.ContainsFunc(g.Hosts, func(h string) bool { return strings.EqualFold(hostname(h), host) })
}

func hostname(hostport string) string {
	return strings.TrimSuffix((&url.URL{Host: hostport}).Hostname(), ".")
}

// checkOrigin is stricter than [http.CrossOriginProtection], which lets every
// GET through. Here another site can only link to a page.
func checkOrigin(r *http.Request) error {
	site := r.Header.Get("Sec-Fetch-Site")
	if site == "same-origin" {
		return nil // also behind a proxy that rewrites Host
	}
	for _, origin := range r.Header.Values("Origin") {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host) {
			return forbidden("origin %.100q is foreign: a web page on another origin may not call this API", origin)
		}
	}
	followsLink := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	if site != "" && site != "none" && !followsLink {
		return forbidden("the request comes from a foreign origin (Sec-Fetch-Site is %.20q), which may not call this API", site)
	}
	return nil
}

func (g Guard) checkToken(r *Request) error {
	detail := `the node needs its token: send the header "Authorization: Bearer TOKEN"`
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		// Hashing first hides the length too.
		got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(g.Token))
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			return nil
		}
		detail = "the token is not the node's"
	}
	r.w.Header().Set("WWW-Authenticate", `Bearer realm="edgepost"`)
	return api.NewProblem(http.StatusUnauthorized, detail)
}

func forbidden(format string, args ...any) error {
	return api.NewProblem(http.StatusForbidden, fmt.Sprintf(format, args...))
}
