package jetstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/transport/jetstream/internal/conn"
)

// Dial returns a link to the servers at urls, which commas separate. It does
// not wait for a connection, and so fails only for options that cannot work.
func Dial(urls string, opts Options) (*Link, error) {
	if err := opts.normalize(); err != nil {
		return nil, invalid(err)
	}
	first, client, err := newTarget(urls, opts)
	if err != nil {
		return nil, invalid(err)
	}
	opts.InboxPrefix = client.InboxPrefix
	l := newLink(opts, first.shown)
	l.target = first
	go l.run(l.dialAny)
	return l, nil
}

var errReloaded = errors.New("its settings were reloaded")

// Reload gives a link from [Dial] other servers, and the options that are for
// Dial alone: Name, TLS, credentials and NATS. It reads their files, and ignores
// the other options. After an error nothing has changed.
//
// A link that is down tries again at once. One that is up connects again only
// if its server has left the list or is no longer trusted, or if its login,
// certificate or authorities differ. Secrets that come from a callback are not
// compared, and take effect at the next connect.
func (l *Link) Reload(urls string, opts Options) error {
	opts.StallTimeout, opts.InboxPrefix = l.opts.StallTimeout, l.opts.InboxPrefix
	next, client, err := newTarget(urls, opts)
	if err != nil {
		return invalid(err)
	}
	var logins []login
	for _, u := range next.servers {
		logins = append(logins, loginOf(forServer(client, u)))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.target == nil {
		return invalid(errors.New("a wrapped connection cannot be reloaded: it keeps its own settings"))
	}
	l.target = next
	if s := l.current; s != nil && s.conn.Ctx.Err() == nil {
		if slices.ContainsFunc(logins, func(other login) bool { return s.login.same(other, s.peer) }) {
			return nil
		}
	}
	l.server = next.shown
	wake.Up(l.reloaded)
	if l.dialed != nil {
		l.dialed.End(errReloaded)
	}
	return nil
}

// dialAny tries each server once, and reports every failure.
func (l *Link) dialAny() (s *session, failures error) {
	l.mu.Lock()
	to := l.target
	l.mu.Unlock()
	client, err := to.opts.ClientOptions()
	if err != nil {
		return nil, err
	}
	for _, u := range to.servers {
		s := newSession(l, display(u))
		l.mu.Lock()
		l.dialed = s.conn // from here on, Reload ends it
		outdated := l.target != to
		l.mu.Unlock()
		if outdated {
			s.conn.End(errReloaded)
			return nil, errReloaded
		}
		s.login = loginOf(forServer(client, u))
		err := conn.Dial(s.conn, forServer(client, u), s.api.Router.HandleError)
		if err != nil && errors.Is(context.Cause(s.conn.Ctx), errReloaded) {
			err = errReloaded
		}
		switch {
		case err == nil:
			s.peer = s.conn.Peer
			s.leaf.detect()
			return s, nil
		case failures == nil:
			failures = fmt.Errorf("connect to %s: %w", display(u), err)
		default:
			failures = fmt.Errorf("%s; to %s: %w", failures.Error(), display(u), err)
		}
	}
	return nil, failures
}

// target is where a dialled link connects, and with which options.
type target struct {
	servers []*url.URL // in the order in which they are tried
	shown   string
	opts    Options
}

// newTarget also returns the client's options, with the files as they are now.
func newTarget(urls string, opts Options) (*target, nats.Options, error) {
	servers, err := parseURLs(urls)
	if err != nil {
		return nil, nats.Options{}, err
	}
	client, err := opts.ClientOptions()
	if err != nil {
		return nil, client, err
	}
	shown := make([]string, len(servers))
	for i, u := range servers {
		shown[i] = display(u)
	}
	if !client.NoRandomize {
		rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	}
	return &target{servers: servers, shown: strings.Join(shown, ","), opts: opts}, client, nil
}

// parseURLs splits a list of servers. Its errors quote none of the text, in
// which a password could be anywhere.
func parseURLs(list string) ([]*url.URL, error) {
	var servers []*url.URL
	for i, text := range strings.Split(list, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return nil, fmt.Errorf("server URL number %d is malformed: write it as nats://host:4222, and percent-encode a password", i+1)
		}
		if _, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16); err != nil {
			return nil, fmt.Errorf("server URL number %d has a port above 65535", i+1)
		}
		switch u.Scheme {
		case "nats", "tls", "ws", "wss":
			servers = append(servers, u)
		default:
			return nil, fmt.Errorf("server URL number %d must start with nats://, tls://, ws:// or wss://", i+1)
		}
	}
	if len(servers) == 0 {
		return nil, errors.New("no server URL is given")
	}
	return servers, nil
}

// display leaves out the parts of a URL that may hold a secret.
func display(u *url.URL) string { return u.Scheme + "://" + u.Host }

// forServer points client at u. It moves a secret out of the URL, so that
// nats.go cannot quote it.
func forServer(client nats.Options, u *url.URL) nats.Options {
	bare := *u
	bare.User = nil
	client.Url, client.Servers = bare.String(), nil
	if password, ok := u.User.Password(); ok {
		client.User, client.Password, client.Token = u.User.Username(), password, ""
	} else if u.User != nil {
		client.User, client.Password, client.Token = "", "", u.User.Username()
	}
	return client
}

// login is what a connection shows to its server, and whom it trusts.
type login struct {
	shown  credentials
	roots  *x509.CertPool
	verify func(tls.ConnectionState) error // nil unless the TLS config has one
}

type credentials struct {
	url, user, password, token, nkey, jwt string
	certificate, serverName               string
	secure, unverified                    bool
}

// loginOf reads the files that client names. One that cannot be read counts as
// empty: connecting fails on it, and says why.
func loginOf(client nats.Options) login {
	l := login{shown: credentials{
		url: client.Url, user: client.User, password: client.Password, token: client.Token, nkey: client.Nkey, secure: client.Secure,
	}}
	if client.UserJWT != nil {
		l.shown.jwt, _ = client.UserJWT()
	}
	var own []tls.Certificate
	if config := client.TLSConfig; config != nil {
		l.shown.serverName, l.shown.unverified = config.ServerName, config.InsecureSkipVerify
		own, l.roots, l.verify = config.Certificates, config.RootCAs, config.VerifyConnection
	}
	if client.RootCAsCB != nil {
		l.roots, _ = client.RootCAsCB()
	}
	if client.TLSCertCB != nil {
		certificate, _ := client.TLSCertCB()
		own = []tls.Certificate{certificate}
	}
	for _, certificate := range own {
		l.shown.certificate += string(slices.Concat(certificate.Certificate...))
	}
	return l
}

// same reports whether next would have made the same connection to peer.
func (l login) same(next login, peer tls.ConnectionState) bool {
	// Functions cannot be compared, but their verdicts can. A certificate that
	// has expired since fails both, which is no change.
	return next.shown == l.shown && next.roots.Equal(l.roots) && next.trusts(peer) == l.trusts(peer)
}

func (l login) trusts(peer tls.ConnectionState) bool {
	return l.verify == nil || !peer.HandshakeComplete || l.verify(peer) == nil
}
