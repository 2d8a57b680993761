package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/edgepost/edgepost/store"
)

// maxSocketPath is the longest path of a socket that every system takes.
const maxSocketPath = 103

// listen also returns the address that a client would use.
func listen(opts Options) (l net.Listener, addr string, err error) {
	switch path, unix := strings.CutPrefix(opts.Addr, "unix:"); {
	case unix && opts.CertFile != "":
		err = fmt.Errorf("%w: a Unix socket takes no TLS", store.ErrInvalid)
	case unix:
		l, err = listenUnix(path)
		addr = opts.Addr
	default:
		if l, err = listenTCP(opts); err == nil {
			addr = l.Addr().String()
		}
	}
	if err != nil {
		return nil, "", fmt.Errorf("listen for HTTP at %s: %w", opts.Addr, err)
	}
	return l, addr, nil
}

func listenTCP(opts Options) (net.Listener, error) {
	if _, port, err := net.SplitHostPort(opts.Addr); err != nil || port == "" {
		return nil, fmt.Errorf("%w address: use HOST:PORT, such as 127.0.0.1:7420, or unix:PATH", store.ErrInvalid)
	}
	// The address that is judged must be the one that is bound.
	addr, err := net.ResolveTCPAddr("tcp", opts.Addr)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w address: %w", store.ErrInvalid, err)
	case addr.IP.IsLoopback():
	case opts.Token == "":
		return nil, fmt.Errorf("%w: other machines could reach it, so it needs a token (--api-token); or listen on 127.0.0.1", store.ErrInvalid)
	case opts.CertFile == "" && !opts.AllowPlaintext:
		return nil, fmt.Errorf("%w: the token would cross the network in the clear; serve TLS (--api-cert and --api-key), or waive it with --api-no-tls", store.ErrInvalid)
	}
	l, err := net.ListenTCP("tcp", addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w: stop what listens there, or choose another address with --listen", syscall.EADDRINUSE)
	} else if err != nil {
		return nil, err
	}
	return l, nil
}

func listenUnix(path string) (net.Listener, error) {
	switch {
	case path == "" || path[0] == '@' || path[0] == 0:
		return nil, fmt.Errorf("%w socket: give the path of a file, whose mode keeps others out", store.ErrInvalid)
	case len(path) > maxSocketPath:
		return nil, fmt.Errorf("%w socket: its path has %d bytes, and the limit is %d", store.ErrInvalid, len(path), maxSocketPath)
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	l, err := (&net.ListenConfig{Control: bornPrivate}).Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// removeStale removes a socket that a killed process left, and nothing else.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode()&fs.ModeSocket == 0 {
		return fmt.Errorf("%w: the file exists and is not a socket; choose another path", store.ErrConflict)
	}
	// Windows has a number of its own for a refused connection.
	const wsaRefused = syscall.Errno(10061)
	conn, err := net.DialTimeout("unix", path, time.Second)
	switch {
	case err == nil:
		conn.Close()
		return fmt.Errorf("%w: another process listens there; stop it, or choose another path", store.ErrConflict)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, wsaRefused):
		return os.Remove(path)
	}
	return fmt.Errorf("find out whether the socket is in use: %w", err)
}
