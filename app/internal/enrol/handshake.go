package enrol

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/internal/deflated"
)

// tlsRecord is the first byte of a TLS handshake.
const tlsRecord = 0x16

// present serves cert to the clients that connect from now on. No session that
// began under another certificate is resumed.
func (g *gate) present(cert tls.Certificate) {
	usual := &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	compressed, kept := usual.Clone(), sessions{tls.NewLRUClientSessionCache(maxSessions)}
	compressed.NextProtos = []string{deflated.Protocol}
	compressed.WrapSession, compressed.UnwrapSession = kept.put, kept.take
	// TLS would refuse a client that names only protocols which are not listed.
	usual.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, deflated.Protocol) {
			return compressed, nil
		}
		return usual, nil
	}
	g.tls.Store(usual)
}

// maxSessions take about 8 MB. A node whose session was pushed out shakes hands
// in full.
const maxSessions = 20_000

// sessions keeps what resumes each node's TLS session. A ticket crosses the link
// twice for each connection, and this way it is 12 bytes and not over 100.
type sessions struct{ byTicket tls.ClientSessionCache }

func (s sessions) put(_ tls.ConnectionState, state *tls.SessionState) ([]byte, error) {
	ticket := make([]byte, 12)
	_, _ = rand.Read(ticket) // never fails
	session, err := tls.NewResumptionState(ticket, state)
	s.byTicket.Put(string(ticket), session)
	return ticket, err
}

// take honours a ticket once. Without a state, the handshake is a full one.
func (s sessions) take(ticket []byte, _ tls.ConnectionState) (*tls.SessionState, error) {
	session, ok := s.byTicket.Get(string(ticket))
	if !ok {
		return nil, nil
	}
	s.byTicket.Put(string(ticket), nil)
	_, state, err := session.ResumptionState()
	return state, err
}

// greet passes the server's first line on with the gate's terms, and starts
// TLS if the client does.
func (g *gate) greet(socket net.Conn, fromServer *bufio.Reader) (net.Conn, error) {
	line, err := fromServer.ReadSlice('\n')
	if err != nil {
		return nil, err
	}
	if line, err = g.greeting(line); err != nil {
		return nil, err
	}
	if _, err := socket.Write(line); err != nil {
		return nil, err
	}

	var first [1]byte
	if _, err := io.ReadFull(socket, first[:]); err != nil {
		return nil, err
	}
	conn := peeked{socket, io.MultiReader(bytes.NewReader(first[:]), socket)}
	switch {
	case first[0] == tlsRecord:
		return g.secure(conn)
	case g.plain:
		return conn, nil
	}
	_, _ = io.WriteString(socket, "-ERR 'Secure Connection - TLS Required'\r\n")
	return nil, errors.New("the client did not start TLS")
}

// greeting is never compressed, so it is kept short. The server says the rest
// in a second INFO line, once the client has logged in. Some clients insist on
// the fields that are left, such as client_id.
func (g *gate) greeting(line []byte) ([]byte, error) {
	var info server.Info
	if err := json.Unmarshal(bytes.TrimPrefix(line, []byte("INFO ")), &info); err != nil {
		return nil, err
	}
	info.TLSRequired, info.TLSAvailable = !g.plain, g.plain
	info.ID, info.GoVersion, info.GitCommit, info.XKey = info.Name, "", "", ""
	info.Host, info.Port = "", 0
	fields, err := json.Marshal(info)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, "INFO {%s,%s\r\n", deflated.Offer, fields[len("{"):]), nil
}

// secure shakes hands, and starts the compressed stream if the client asks for it.
func (g *gate) secure(conn net.Conn) (net.Conn, error) {
	secure := tls.Server(conn, g.tls.Load())
	if err := secure.Handshake(); err != nil {
		return nil, err
	}
	if secure.ConnectionState().NegotiatedProtocol == deflated.Protocol {
		return deflated.Server(secure), nil
	}
	return secure, nil
}

// peeked is a connection whose first byte was read ahead.
type peeked struct {
	net.Conn
	r io.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.r.Read(b) }
