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
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/share"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/deflated"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport/embedded"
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
)

// gate is the port of a hub's own server, which has none itself. It ends TLS,
// and puts the firewall between each node and the server.
type gate struct {
	registry *Registry
	layout   joinfile.Layout
	log      *slog.Logger
	listener net.Listener
	refusals *refusals
	absences *absences
	shares   *share.Shares // nil if nodes are not limited
	tls      atomic.Pointer[tls.Config]
	// open takes clients with no credentials, and plain those with no TLS.
	open, plain bool
	password    string // hubUser's

	mu    sync.Mutex
	users map[net.Conn]string
}

// Check implements server.Authentication.
func (g *gate) Check(c server.ClientAuthentication) bool {
	opts := c.GetOpts()
	is := func(password string) bool {
		return subtle.ConstantTimeCompare([]byte(opts.Password), []byte(password)) == 1
	}
	user := &server.User{Username: opts.Username}
	ok, why := false, api.OtherLogin
	switch opts.Username {
	case "":
		ok, why = g.open, api.NotEnrolled
	case hubUser:
		ok = is(g.password)
	case OperatorUser:
		ok = is(g.registry.keys().Operator)
	default:
		node, enrolled := g.registry.node(opts.Username)
		if !enrolled {
			why = api.NotEnrolled
		}
		if ok = node.takes(opts.Password); ok {
			user.Permissions = permissions(g.layout, opts.Username, node.Routes)
			// The meter refuses a message by publishing on its reply subject.
			user.Permissions.Publish.Allow = append(user.Permissions.Publish.Allow, wire.ReplyPrefix(opts.Username)+".>")
		}
	}
	if !ok {
		g.refusals.add(opts.Username, why)
		opts.Username = "" // Otherwise the server logs the name too, however many are made up.
		return false
	}
	if !g.absences.admit(opts.Username) {
		return false
	}
	c.RegisterUser(user)
	g.refusals.admitted(opts.Username)
	return true
}

// serve returns when ctx has ended and all its connections are closed. Each
// goes to the server of the moment, which a recovery replaces.
func (g *gate) serve(ctx context.Context, srv *embedded.Server) {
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
			if err := g.relay(ctx, conn, srv); errors.Is(err, errForbidden) || isDamage(err) {
				g.log.Warn("a connection was ended", "from", conn.RemoteAddr().String(), "error", err)
			}
		})
	}
}

// isDamage tells a stream that was altered or malformed from one that was cut.
func isDamage(err error) bool {
	var op *net.OpError // as TLS reports a record that fails its check
	return errors.Is(err, deflated.ErrDamaged) || errors.As(err, &op) && op.Op == "local error"
}

func (g *gate) relay(ctx context.Context, socket net.Conn, srv *embedded.Server) error {
	inner, err := srv.InProcessConn()
	if err != nil {
		return err
	}
	defer inner.Close()
	defer context.AfterFunc(ctx, func() { socket.Close(); inner.Close() })()

	if err := socket.SetDeadline(time.Now().Add(greetingTime)); err != nil {
		return err
	}
	fromServer := bufio.NewReaderSize(inner, deflated.MaxText)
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
	user, password, err := userOf(login)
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

	pace := newStrider()
	var answers sync.WaitGroup
	answers.Go(func() {
		answer(pace.watch(g.screen(conn, user)), fromServer)
		socket.Close()
		inner.Close()
	})
	if user == OperatorUser {
		for err == nil {
			err = pass(toServer, fromClient, bufferSize)
		}
	} else {
		err = fmt.Errorf("user %.64q: %w", user, firewall(toServer, fromClient, g.meterFor(ctx, user, password), pace))
	}
	// A refusal may still be on its way out.
	inner.Close()
	_ = socket.SetDeadline(time.Now().Add(time.Second))
	answers.Wait()
	return err
}

// xkey is cut from the server's second INFO line, since it does not compress. It
// is for auth callouts, which a hub's own server cannot have.
var xkey = regexp.MustCompile(`^(PONG\r\nINFO \{[^\r]*),"xkey":"\w*"`)

// answer copies the server's side of the protocol until either side is gone.
// The server's pipe gives one answer in several pieces, each of which would
// cost a TLS record, so they are put together. An answer ends with a line break,
// and until then the rest of it is at hand.
func answer(client io.Writer, fromServer *bufio.Reader) {
	for first := true; ; {
		text, err := fromServer.Peek(fromServer.Buffered() + 1)
		if err == nil {
			text, _ = fromServer.Peek(fromServer.Buffered()) // cannot fail
		}
		if err == nil && len(text) < fromServer.Size() && text[len(text)-1] != '\n' {
			continue
		}
		_, _ = fromServer.Discard(len(text)) // text stays valid until the next Peek
		if first {
			text, first = xkey.ReplaceAll(text, []byte("$1")), false
		}
		if _, failed := client.Write(text); failed != nil || err != nil {
			return
		}
	}
}

// userOf reads a CONNECT line as the server will.
func userOf(line []byte) (user, password string, err error) {
	var opts server.ClientOpts
	body, ok := bytes.CutPrefix(bytes.TrimSuffix(line, []byte("\r\n")), []byte("CONNECT "))
	if !ok || bytes.ContainsAny(body, "\r\n") || json.Unmarshal(body, &opts) != nil {
		return "", "", errors.New("the client did not log in first")
	}
	return opts.Username, opts.Password, nil
}

func (g *gate) track(socket net.Conn, user string) (untrack func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.users[socket] = user
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.users, socket)
		wake.Up(g.absences.left)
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
