// Package httpapi is the binary's HTTP server: the operator's routes of
// package admin, and those through which a program in any language publishes,
// keeps state and takes messages. It knows no engine and no broker.
package httpapi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/web"
	"github.com/edgepost/edgepost/store"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// Room for a message's largest headers, percent-encoded in the query.
	maxHeaderBytes = 256 << 10
	// How long requests get to finish when the server stops.
	stopTimeout = time.Second
)

// Server listens, and answers once Serve is called.
type Server struct {
	addr        string
	listener    net.Listener
	certificate *certificate // nil without TLS
	http        http.Server
}

// Listen checks the options and takes the address. node must live in db.
func Listen[Tx any](node *app.Node[Tx], db store.DB[Tx], opts Options) (*Server, error) {
	opts, err := opts.settled()
	if err != nil {
		return nil, err
	}
	mux, err := newMux(node, db, opts)
	if err != nil {
		return nil, err
	}
	var secure *certificate
	if opts.CertFile != "" {
		secure = &certificate{certFile: opts.CertFile, keyFile: opts.KeyFile}
		if err := secure.load(); err != nil {
			return nil, err
		}
	}
	listener, addr, err := listen(opts, secure)
	if err != nil {
		return nil, err
	}
	sweepBackups(opts.BackupDir)
	return &Server{addr: addr, listener: listener, certificate: secure, http: http.Server{
		Handler:           mux,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       web.Patience, // each step of a body renews it
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
	}}, nil
}

// Addr returns where the server listens, in a form that a client takes:
// host:port, with https:// in front under TLS, or unix:PATH.
func (s *Server) Addr() string { return s.addr }

// Serve answers requests until ctx ends. It then takes no more, ends long
// polls and flushes, lets commits that have begun be answered, and returns nil
// within 2 seconds. It can be called once.
func (s *Server) Serve(ctx context.Context) error {
	s.http.BaseContext = func(net.Listener) context.Context { return ctx }
	failed := make(chan error, 1)
	go func() { failed <- s.http.Serve(s.listener) }()
	select {
	case err := <-failed:
		return errors.Join(fmt.Errorf("serve HTTP at %s: %w", s.addr, err), s.http.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if s.http.Shutdown(grace) != nil {
		// Closing a TLS connection can itself wait on a client that does not read.
		go func() { _ = s.http.Close() }()
	}
	if err := <-failed; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP at %s: %w", s.addr, err)
	}
	return nil
}
