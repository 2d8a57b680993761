// Package enrol lets nodes into a hub: it owns enrolment, the hub's key, and
// the gate that holds each node to its permissions. It knows no settings and no
// commands.
package enrol

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/share"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
)

// Options set a hub up.
type Options struct {
	joinfile.Layout
	// Listener is the port of the hub's own server, and the hub closes it. It
	// is nil beside a server that someone else runs.
	Listener net.Listener
	// CertFile and KeyFile take the place of the hub's own key.
	CertFile, KeyFile string
	// AllowPlaintext lets clients beyond loopback do without TLS.
	AllowPlaintext bool
	// URLs are where nodes reach the server. By default those of a hub's own
	// server follow from the listener.
	URLs []string
	// Shares, if set, holds each node to its share of the up stream.
	Shares *share.Shares
	Logger *slog.Logger
}

// Hub enrols and revokes nodes.
type Hub struct {
	opts     Options
	registry *Registry
	gate     *gate // nil without a server of its own
	log      *slog.Logger
	outbox   Outbox
	withheld withheld
	reports  Reports // nil without UseReports
	regroup  regrouping
}

// NewHub does not take connections until Serve.
func NewHub(registry *Registry, opts Options) (*Hub, error) {
	h := &Hub{opts: opts, registry: registry, log: cmp.Or(opts.Logger, slog.Default()), regroup: withoutGroups(registry)}
	if opts.Listener == nil {
		return h, nil
	}
	addr := opts.Listener.Addr().(*net.TCPAddr)
	if len(opts.URLs) == 0 {
		h.opts.URLs = urlsOf(addr)
	}
	if err := joinfile.CheckURLs(h.opts.URLs); err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrInvalid, err)
	}
	cert, err := h.certificate()
	if err != nil {
		return nil, fmt.Errorf("%w: the hub's certificate: %w", store.ErrInvalid, err)
	}
	// An address to advertise means that something forwards to this one.
	open := addr.IP.IsLoopback() && len(opts.URLs) == 0
	h.gate = &gate{
		registry: registry, layout: opts.Layout, log: h.log, listener: opts.Listener, refusals: newRefusals(h.log), shares: opts.Shares,
		open: open, plain: open || opts.AllowPlaintext, password: rand.Text(), users: map[net.Conn]string{}, absences: newAbsences(),
	}
	h.gate.present(cert)
	return h, nil
}

// ReloadCertificate reads the certificate and key of a hub's own server again.
// Nodes that are connected stay so. After an error the old pair stays in use.
func (h *Hub) ReloadCertificate() error {
	cert, err := h.certificate()
	if err != nil {
		return fmt.Errorf("the hub's certificate %s and key %s: %w", h.opts.CertFile, h.opts.KeyFile, err)
	}
	h.gate.present(cert)
	return nil
}

func (h *Hub) certificate() (tls.Certificate, error) {
	if h.opts.CertFile != "" || h.opts.KeyFile != "" {
		return tls.LoadX509KeyPair(h.opts.CertFile, h.opts.KeyFile)
	}
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	for _, text := range h.opts.URLs {
		u, _ := url.Parse(text) // joinfile.CheckURLs has parsed it before.
		hosts = append(hosts, u.Hostname())
	}
	return h.registry.keys().certificate(hosts)
}

// urlsOf guesses how others reach addr.
func urlsOf(addr *net.TCPAddr) (urls []string) {
	hosts := []string{addr.IP.String()}
	if addr.IP.IsUnspecified() {
		hosts = nil
		if name, err := os.Hostname(); err == nil && !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
			hosts = append(hosts, name)
		}
		own, _ := net.InterfaceAddrs() // without them, the name must do
		for _, a := range own {
			if n, ok := a.(*net.IPNet); ok && n.IP.IsGlobalUnicast() {
				hosts = append(hosts, n.IP.String())
			}
		}
	}
	for _, host := range hosts {
		urls = append(urls, "tls://"+net.JoinHostPort(host, fmt.Sprint(addr.Port)))
	}
	return urls
}

// Secure makes the embedded server one that is reached through this hub only.
func (h *Hub) Secure(opts *embedded.Options) {
	opts.Listen, opts.ConfigFile = "", ""
	opts.Link.User, opts.Link.Password = hubUser, h.gate.password
	adjust := opts.Adjust
	opts.Adjust = func(o *server.Options) {
		// Each connection pays for a random name several times over, and for a
		// first ping that only measures the round trip.
		o.ServerName, o.DisableShortFirstPing = "hub", true
		if adjust != nil {
			adjust(o)
		}
		o.CustomClientAuthentication = h.gate
	}
}

// Serve lets clients through to srv, which Secure has set up, until ctx ends.
func (h *Hub) Serve(ctx context.Context, srv *embedded.Server) { h.gate.serve(ctx, srv) }

// Open reports whether the hub takes clients that are not enrolled.
func (h *Hub) Open() bool { return h.gate != nil && h.gate.open }

// Admission is a join file, with what the enrolment passed over. In JSON it is
// still a join file.
type Admission struct {
	joinfile.File
	PassedOver api.PassedOver `json:"passed_over,omitzero"`
}

// Enroll admits a node, in place of any earlier one of that name, and puts it in groups
// besides those that it is in. Beside another's server, the caller adds the credentials to the result.
func (h *Hub) Enroll(ctx context.Context, link transport.Link, name string, routes int, groups ...string) (Admission, error) {
	now := time.Now().UTC()
	j := joinfile.File{
		Format: joinfile.Format, Node: name, URLs: h.opts.URLs, Enrolled: now.Truncate(time.Second),
		Routes: cmp.Or(routes, joinfile.DefaultRoutes), Layout: h.opts.Layout,
	}
	if err := j.Check(); err != nil {
		return Admission{}, fmt.Errorf("%w enrolment: %w", store.ErrInvalid, err)
	}
	var err error
	if j.Floor, err = h.floor(ctx, link); err != nil {
		return Admission{}, err
	}
	before, err := h.pastOfNow(ctx)
	if err != nil {
		return Admission{}, err
	}
	password, passed, err := h.admit(ctx, link, name, groups, enrolment{At: now, Routes: j.Routes, Past: before, Floor: j.Floor})
	if err != nil {
		return Admission{}, err
	}
	if h.gate == nil {
		j.Authorities = slices.ContainsFunc(j.URLs, func(u string) bool { return strings.HasPrefix(u, "tls:") || strings.HasPrefix(u, "wss:") })
		return Admission{j, passed}, nil
	}
	j.User, j.Password = name, password
	j.Pin, j.Authorities = joinfile.PinOf(h.gate.tls.Load().Certificates[0].Leaf), h.opts.CertFile != ""
	return Admission{j, passed}, nil
}

// floor finds the end of the down stream.
func (h *Hub) floor(ctx context.Context, link transport.Link) (joinfile.Floor, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	end, err := locate(ctx, link, transport.Query{Filter: h.opts.Fleet().To(wire.Everyone) + ".>", StartNew: true})
	if err != nil {
		return joinfile.Floor{}, fmt.Errorf("find the end of stream %s, where the node's routes start: %w", h.opts.DownStream, cmp.Or(link.State().Err, err))
	}
	return joinfile.Floor{Created: end.Created, Seq: end.Seq, Time: end.Time}, nil
}

// Revoke ends a node's access to the hub's own server at once. Beside another's server
// it only takes the node off the list. Either way the node leaves its groups.
func (h *Hub) Revoke(ctx context.Context, name string) error {
	h.rememberRevoked(ctx, name)
	err := h.registry.revoke(ctx, name, h.regroup.leaving(name))
	if err == nil && h.gate != nil {
		h.gate.expel(name)
	}
	return err
}

// OwnsServer reports whether the hub decides who may log in.
func (h *Hub) OwnsServer() bool { return h.gate != nil }

// Credential is how the operator's own clients log in.
type Credential struct {
	URLs     []string `json:"urls"`
	User     string   `json:"user"`
	Password string   `json:"password"`
	// CA is the authority to trust. It is empty if the certificate is the
	// operator's own.
	CA string `json:"ca,omitempty"`
}

// Credential returns the operator's. With renew it ends the old one first.
func (h *Hub) Credential(ctx context.Context, renew bool) (Credential, error) {
	if h.gate == nil {
		return Credential{}, fmt.Errorf("%w: this hub runs beside a NATS server of yours, which gives out its own credentials", store.ErrConflict)
	}
	if renew {
		if err := h.registry.renewOperator(ctx); err != nil {
			return Credential{}, err
		}
		h.gate.expel(OperatorUser)
	}
	id := h.registry.keys()
	c := Credential{URLs: h.opts.URLs, User: OperatorUser, Password: id.Operator}
	if h.opts.CertFile == "" {
		c.CA = id.authorityPEM()
	}
	return c, nil
}

// IsEnrolled reports whether a node is.
func (h *Hub) IsEnrolled(name string) bool {
	_, enrolled := h.registry.node(name)
	return enrolled
}

// Enrolled returns the time of each node's enrolment.
func (h *Hub) Enrolled() map[string]time.Time {
	h.registry.mu.RLock()
	defer h.registry.mu.RUnlock()
	enrolled := make(map[string]time.Time, len(h.registry.nodes))
	for name, e := range h.registry.nodes {
		enrolled[name] = e.At
	}
	return enrolled
}
