package conn

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"net"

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
	host     string

	greeting []byte   // what was read before the first write
	due      bool     // the next write starts with the handshake
	stream   net.Conn // nil until the first write
	peer     tls.ConnectionState
}

// takeOver is called when nats.go is about to start TLS, and reports whether
// the upgrader will. TLS that comes before any greeting stays with nats.go.
func (u *upgrader) takeOver() bool {
	u.due = u.stream == nil && bytes.Contains(u.greeting, []byte(deflated.Offer))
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
