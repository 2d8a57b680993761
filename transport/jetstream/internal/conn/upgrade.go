package conn

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/deflated"
)

// maxGreeting is far above the length of a gate's INFO line.
const maxGreeting = 4 << 10

// upgrader is the connection that nats.go uses. Nothing can be put between
// nats.go and a TLS connection of its own making, so if the server's greeting
// offers the compressed stream, the upgrader does TLS in its place. With any
// other server it only passes bytes on.
//
// Its fields change only during the connect, which one goroutine does.
type upgrader struct {
	net.Conn // the socket, which takes deadlines and the close
	opts     nats.Options
	sessions tls.ClientSessionCache
	host     string

	login    []byte   // held back until the ping that follows it
	greeting []byte   // what was read before the first write
	due      bool     // the next write starts with the handshake
	stream   net.Conn // nil until the first write
	peer     tls.ConnectionState
}

// takeOver reports whether the upgrader will start TLS. nats.go asks that after
// each greeting, also on a connection that stays plain. TLS that comes before any
// greeting stays with nats.go.
//
// Anyone on the way can write the greeting, and after a yes nats.go trusts all
// that it has read. So one that names other servers, or has text after its
// line, stays with nats.go too, which drops both.
func (u *upgrader) takeOver() bool {
	if u.stream != nil {
		return u.due
	}
	var info nats.ServerInfo
	line, rest, whole := bytes.Cut(u.greeting, []byte("\n"))
	offered := whole && len(rest) == 0 && bytes.Contains(line, []byte(deflated.Offer)) &&
		json.Unmarshal(bytes.TrimPrefix(line, []byte("INFO ")), &info) == nil && len(info.ConnectURLs) == 0
	o := &u.opts
	wanted := o.Secure || o.TLSConfig != nil || o.RootCAsCB != nil || o.TLSCertCB != nil || strings.HasPrefix(o.Url, "tls://")
	u.due = offered && (wanted || info.TLSRequired)
	return u.due
}

func (u *upgrader) Read(p []byte) (int, error) {
	if u.stream != nil {
		return u.stream.Read(p)
	}
	n, err := u.Conn.Read(p)
	if len(u.greeting) < maxGreeting {
		u.greeting = append(u.greeting, p[:n]...)
	}
	return n, err
}

func (u *upgrader) Write(p []byte) (int, error) {
	if u.stream == nil {
		stream, err := u.start()
		if err != nil {
			return 0, err
		}
		u.stream, u.greeting = stream, nil
		if u.due && !bytes.HasSuffix(p, []byte("PING\r\n")) {
			// nats.go writes its login and a ping before it reads, and one TLS record does for both.
			u.login = bytes.Clone(p)
			return len(p), nil
		}
	}
	if login := u.login; login != nil {
		u.login = nil
		n, err := u.stream.Write(append(login, p...))
		return max(0, n-len(login)), err
	}
	return u.stream.Write(p)
}

// start returns what carries the protocol after the greeting.
func (u *upgrader) start() (net.Conn, error) {
	if !u.due {
		return u.Conn, nil
	}
	config, err := u.tlsConfig()
	if err != nil {
		return nil, err
	}
	secure := tls.Client(u.Conn, config)
	if err := secure.Handshake(); err != nil {
		return nil, fmt.Errorf("%w: %w", nats.ErrTLS, err)
	}
	u.peer = secure.ConnectionState()
	if u.peer.NegotiatedProtocol != deflated.Protocol {
		return secure, nil
	}
	return deflated.Client(secure), nil
}

// tlsConfig trusts and shows what nats.go would.
func (u *upgrader) tlsConfig() (config *tls.Config, err error) {
	config = cmp.Or(u.opts.TLSConfig.Clone(), &tls.Config{})
	config.ServerName, config.NextProtos = cmp.Or(config.ServerName, u.host), []string{deflated.Protocol}
	// A gate speaks TLS 1.3, so the hello need not offer less. P-256 is for one that
	// runs without the post-quantum exchange.
	if config.MaxVersion == 0 && config.CurvePreferences == nil {
		config.MinVersion, config.CurvePreferences = tls.VersionTLS13, []tls.CurveID{tls.X25519MLKEM768, tls.CurveP256}
	}
	// A resumed session spares the certificate. It is checked again all the same,
	// by the authorities and by VerifyConnection, but not by this one callback.
	if config.ClientSessionCache == nil && config.VerifyPeerCertificate == nil {
		config.ClientSessionCache = u.sessions
	}
	if u.opts.TLSCertCB != nil {
		certificate, err := u.opts.TLSCertCB()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	if u.opts.RootCAsCB != nil {
		config.RootCAs, err = u.opts.RootCAsCB()
	}
	return config, err
}
