package conn

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// A gate greets one client, and answers its login. It agrees to the compressed
// stream if the client asks, whether it has offered it or not.
type gate struct {
	url   string
	roots *x509.CertPool
	// secure gets the connection once the client is in.
	secure chan *tls.Conn
}

// offering is the greeting of a gate.
const offering = `INFO {"tls_required":true,"max_payload":1024,` + deflated.Offer + "}\r\n"

func startGate(t *testing.T, greeting string) *gate {
	lender := httptest.NewTLSServer(nil) // of a certificate
	lender.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	g := &gate{url: "tls://" + listener.Addr().String(), roots: x509.NewCertPool(), secure: make(chan *tls.Conn, 1)}
	g.roots.AddCert(lender.Certificate())
	go func() {
		socket, err := listener.Accept()
		if err != nil {
			return
		}
		defer socket.Close()
		fmt.Fprint(socket, greeting)
		secure := tls.Server(socket, &tls.Config{Certificates: lender.TLS.Certificates, NextProtos: []string{deflated.Protocol}})
		var stream net.Conn = secure
		if secure.Handshake() == nil && secure.ConnectionState().NegotiatedProtocol != "" {
			stream = deflated.Server(secure)
		}
		for lines := bufio.NewScanner(stream); lines.Scan(); {
			if lines.Text() == "PING" {
				fmt.Fprint(stream, "PONG\r\n")
				g.secure <- secure
			}
		}
	}()
	return g
}

func (g *gate) dial(t *testing.T, roots *x509.CertPool) (*Conn, error) {
	c := New(wait.Context(t), &Shared{StallTimeout: wait.Patience, Logger: slog.New(slog.DiscardHandler)}, "the gate")
	opts := nats.GetDefaultOptions()
	opts.Url, opts.Timeout, opts.TLSConfig = g.url, wait.Patience, &tls.Config{RootCAs: roots}
	return c, Dial(c, opts, func(error) {})
}

func TestOnlyAServerThatOffersTheCompressedStreamIsAskedForIt(t *testing.T) {
	t.Parallel()
	for greeting, want := range map[string]bool{
		offering: true,
		strings.Replace(offering, ","+deflated.Offer, "", 1): false,
		// These additions come from outside TLS, and must have no effect.
		offering + "-ERR 'forged'\r\n":                                        false,
		strings.Replace(offering, "{", `{"Connect_URLs":["127.0.0.1:1"],`, 1): false,
	} {
		g := startGate(t, greeting)
		c, err := g.dial(t, g.roots)
		if err != nil || c.Compressed() != want || !c.Peer.HandshakeComplete || len(c.NATS.Servers()) != 1 {
			t.Errorf("after %q, compressed is %v: %v", greeting, c.Compressed(), err)
		}
	}
}

func TestAnOfferEarnsAServerNoTrust(t *testing.T) {
	t.Parallel()
	var untrusted x509.UnknownAuthorityError
	if _, err := startGate(t, offering).dial(t, x509.NewCertPool()); !errors.As(err, &untrusted) {
		t.Errorf("got %v", err)
	}
}

func TestADamagedStreamEndsTheConnectionWithItsCause(t *testing.T) {
	t.Parallel()
	g := startGate(t, offering)
	c, err := g.dial(t, g.roots)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := io.WriteString(<-g.secure, "\x04\xff\xff"); err != nil {
		t.Fatal(err)
	}
	if err := c.Serve(); !errors.Is(err, deflated.ErrDamaged) || !strings.Contains(err.Error(), "a frame does not inflate") {
		t.Errorf("got %v", err)
	}
}
