package enrol

import (
	"bufio"
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/deflated"
)

const (
	// OperatorUser is for the operator's own consumers, and may do anything.
	OperatorUser = "_operator"
	// hubUser is the hub's own link.
	hubUser = "_hub"

	// greetingTime is how long a client has to shake hands and log in.
	greetingTime = 30 * time.Second
	// bufferSize also bounds a line of the protocol.
	bufferSize = 16 << 10
	// tlsRecord is the first byte of a TLS handshake.
	tlsRecord = 0x16
)

// gate is the port of a hub's own server, which has none itself. It ends TLS,
// and puts the firewall between each node and the server.
type gate struct {
	registry *Registry
	layout   joinfile.Layout
	log      *slog.Logger
	listener net.Listener
	tls      atomic.Pointer[tls.Config]
	// open takes clients with no credentials, and plain those with no TLS.
	open, plain bool
	password    string // hubUser's

	mu    sync.Mutex
	users map[net.Conn]string
}

// present serves cert to the clients that connect from now on.
func (g *gate) present(cert tls.Certificate) {
	plain := &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	compressed := plain.Clone()
	compressed.NextProtos = []string{deflated.Protocol}
	// TLS would refuse a client that names only protocols which are not listed.
	plain.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, deflated.Protocol) {
			return compressed, nil
		}
		return nil, nil
	}
	g.tls.Store(plain)
}

// Check implements server.Authentication.
func (g *gate) Check(c server.ClientAuthentication) bool {
	opts := c.GetOpts()
	is := func(password string) bool {
		return subtle.ConstantTimeCompare([]byte(opts.Password), []byte(password)) == 1
	}
	user := &server.User{Username: opts.Username}
	var ok bool
	switch opts.Username {
	case "":
		ok = g.open
	case hubUser:
		ok = is(g.password)
	case OperatorUser:
		ok = is(g.registry.keys().Operator)
	default:
		node, _ := g.registry.node(opts.Username)
		if ok = node.takes(opts.Password); ok {
			user.Permissions = permissions(g.layout, opts.Username, node.Routes)
		}
	}
	if ok {
		c.RegisterUser(user)
	}
	return ok
}

// serve returns when ctx has ended and all its connections are closed.
func (g *gate) serve(ctx context.Context, srv *server.Server) {
	var clients sync.WaitGroup
	defer clients.Wait()
	defer context.AfterFunc(ctx, func() { g.listener.Close() })()
	for failures := 0; ctx.Err() == nil; {
		conn, err := g.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			failures++
			if failures == 1 {
				g.log.Warn("the hub cannot take another connection", "error", err)
			}
			backoff.Sleep(ctx, backoff.Delay(failures, 10*time.Millisecond, time.Second))
			continue
		}
		failures = 0
		clients.Go(func() {
			defer conn.Close()
			if err := g.relay(ctx, conn, srv); errors.Is(err, errForbidden) || errors.Is(err, deflated.ErrDamaged) {
				g.log.Warn("a connection was ended", "from", conn.RemoteAddr().String(), "error", err)
			}
		})
	}
}

func (g *gate) relay(ctx context.Context, socket net.Conn, srv *server.Server) error {
	inner, err := srv.InProcessConn()
	if err != nil {
		return err
	}
	defer inner.Close()
	defer context.AfterFunc(ctx, func() { socket.Close(); inner.Close() })()

	if err := socket.SetDeadline(time.Now().Add(greetingTime)); err != nil {
		return err
	}
	fromServer := bufio.NewReaderSize(inner, bufferSize)
	conn, err := g.greet(socket, fromServer)
	if err != nil {
		return err
	}
	toServer := bufio.NewWriterSize(inner, bufferSize)
	fromClient := bufio.NewReaderSize(flushFirst{conn, toServer}, bufferSize)
	login, err := fromClient.ReadSlice('\n')
	if err != nil {
		return err
	}
	user, err := userOf(login)
	if err != nil {
		return err
	}
	// Before the server hears of it, so that a revocation misses neither.
	defer g.track(socket, user)()
	if _, err := toServer.Write(login); err != nil {
		return err
	}
	if err := socket.SetDeadline(time.Time{}); err != nil {
		return err
	}

	var answers sync.WaitGroup
	answers.Go(func() {
		_, _ = io.Copy(conn, fromServer) // until either side is gone
		socket.Close()
		inner.Close()
	})
	if user == "" || user == OperatorUser {
		for err == nil {
			err = pass(toServer, fromClient, bufferSize)
		}
	} else {
		err = fmt.Errorf("user %.64q: %w", user, firewall(toServer, fromClient, user))
	}
	// A refusal may still be on its way out.
	inner.Close()
	_ = socket.SetDeadline(time.Now().Add(time.Second))
	answers.Wait()
	return err
}

// greet passes the server's first line on with the gate's terms, and starts
// TLS if the client does.
func (g *gate) greet(socket net.Conn, fromServer *bufio.Reader) (net.Conn, error) {
	line, err := fromServer.ReadSlice('\n')
	if err != nil {
		return nil, err
	}
	var info server.Info
	if err := json.Unmarshal(bytes.TrimPrefix(line, []byte("INFO ")), &info); err != nil {
		return nil, err
	}
	info.TLSRequired, info.TLSAvailable = !g.plain, g.plain
	if line, err = json.Marshal(info); err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(socket, "INFO {%s,%s\r\n", deflated.Offer, line[1:]); err != nil {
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

// userOf reads a CONNECT line as the server will.
func userOf(line []byte) (string, error) {
	var opts server.ClientOpts
	body, ok := bytes.CutPrefix(bytes.TrimSuffix(line, []byte("\r\n")), []byte("CONNECT "))
	if !ok || bytes.ContainsAny(body, "\r\n") || json.Unmarshal(body, &opts) != nil {
		return "", errors.New("the client did not log in first")
	}
	return opts.Username, nil
}

func (g *gate) track(socket net.Conn, user string) (untrack func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.users[socket] = user
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.users, socket)
	}
}

// expel ends a user's connections.
func (g *gate) expel(user string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for socket, u := range g.users {
		if u == user {
			socket.Close()
		}
	}
}

// peeked is a connection whose first byte was read ahead.
type peeked struct {
	net.Conn
	r io.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.r.Read(b) }

// flushFirst sends on what was buffered before it waits for more.
type flushFirst struct {
	r io.Reader
	w *bufio.Writer
}

func (f flushFirst) Read(b []byte) (int, error) {
	if err := f.w.Flush(); err != nil {
		return 0, err
	}
	return f.r.Read(b)
}
