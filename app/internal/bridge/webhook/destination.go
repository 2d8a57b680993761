package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/edgepost/edgepost/inbox"
)

const (
	idleTimeout       = time.Minute
	maxResponseHeader = 256 << 10
)

// Destination posts a route's messages to one URL.
type Destination struct {
	options Options
	target  *url.URL
	headers http.Header
	proxy   func(*http.Request) (*url.URL, error)

	// transport and login are made by Connect. An outage drops the transport, so that
	// the next try has new connections, and reads the certificates again.
	transport *http.Transport
	login     login
	// reached is true once the host has taken a connection.
	reached bool
	// receiverTime replaces this machine's clock once the receiver has refused that.
	receiverTime atomic.Pointer[reading]
}

// Connect reads the endpoint's files. Until the host has been reached it also opens a
// connection and closes it again, since a request would be taken for a message.
func (d *Destination) Connect(ctx context.Context) (err error) {
	d.login, err = readLogin(d.options, d.target)
	if err != nil || d.transport != nil {
		return err
	}
	// The name to verify is left to each connection, which may be one to a proxy.
	secure, err := d.options.Endpoint.TLS("")
	if err != nil {
		return err
	}
	if !d.reached {
		if err := d.probe(ctx, secure); err != nil {
			return d.unreachable(err)
		}
		d.reached = true
	}
	d.transport = &http.Transport{
		Proxy: d.proxy, TLSClientConfig: secure, DisableCompression: true,
		MaxIdleConnsPerHost: d.options.Concurrency, IdleConnTimeout: idleTimeout, MaxResponseHeaderBytes: maxResponseHeader,
	}
	return nil
}

// probe leaves alone a host that lies behind a proxy.
func (d *Destination) probe(ctx context.Context, secure *tls.Config) error {
	proxy, err := d.proxy(&http.Request{URL: d.target})
	if err != nil || proxy != nil {
		return err
	}
	dial, port := new(net.Dialer).DialContext, "80"
	if d.target.Scheme == "https" {
		dial, port = (&tls.Dialer{Config: secure}).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(d.target.Hostname(), cmp.Or(d.target.Port(), port)))
	if err != nil {
		return err
	}
	_ = conn.Close() // The host was reached, whatever becomes of the goodbye.
	return nil
}

func (d *Destination) unreachable(err error) error {
	return fmt.Errorf("no answer from %s: %s", d.target.Host, d.login.redactor.Replace(err.Error()))
}

// Deliver posts as much of the batch as it has time for. See [BatchTimeout].
func (d *Destination) Deliver(ctx context.Context, batch []inbox.Message) error {
	timeout := defaultTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = time.Until(deadline) / 2
	}
	run := newBatchRun(batch, d.options, timeout)
	run.post(ctx, func(m inbox.Message) result { return d.post(ctx, m, timeout) })
	if run.outage.err != nil {
		d.disconnect()
	}
	return run.report()
}

// Close ends the connections.
func (d *Destination) Close() error {
	d.disconnect()
	return nil
}

func (d *Destination) disconnect() {
	if d.transport != nil {
		d.transport.CloseIdleConnections()
		d.transport = nil
	}
}
