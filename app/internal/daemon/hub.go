package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// hubStreamSize limits each stream of a hub's own server, by default.
const hubStreamSize = 4 << 30

// unpacker is what a hub needs of its link to unpack.
type unpacker interface {
	Unpack(context.Context, jetstream.UnpackOptions) error
	UnpackStatus() jetstream.UnpackStatus
}

// Layout returns the subjects and streams that the settings name.
func Layout(s *settings.Settings) joinfile.Layout {
	return joinfile.Layout{Up: s.UpPrefix, Down: s.DownPrefix, UpStream: s.UpStream, DownStream: s.DownStream, Domain: s.Domain}
}

// addHubLink starts the hub's own server, or links to the operator's.
func (u *uplink) addHubLink(registry *enrol.Registry) (err error) {
	s := u.settings
	u.shares = u.newShares()
	opts := enrol.Options{
		Layout: Layout(s), CertFile: string(s.NATSCert), KeyFile: string(s.NATSKey), AllowPlaintext: s.NATSNoTLS, Logger: u.proc.log,
		Shares: u.shares,
	}
	for _, addr := range s.Advertise {
		opts.URLs = append(opts.URLs, withScheme(addr, "tls"))
	}
	var link unpacker
	if s.NATS == "" {
		link, err = u.addHubServer(registry, opts)
	} else {
		link, err = u.addCompanion(registry, opts)
	}
	if err != nil {
		return err
	}
	u.proc.parts = append(u.proc.parts, func(ctx context.Context) error {
		unpacking := opts.Unpacking()
		unpacking.Replicas, unpacking.Admitter = s.StreamReplicas, u.shares
		return link.Unpack(ctx, unpacking)
	})
	u.proc.warnFrom("packs", func(context.Context) []string { return unpackWarnings(link.UnpackStatus()) })
	return nil
}

func withScheme(addr, scheme string) string {
	if strings.Contains(addr, "://") {
		return addr
	}
	return scheme + "://" + addr
}

func (u *uplink) addCompanion(registry *enrol.Registry, opts enrol.Options) (unpacker, error) {
	link, err := u.dial(u.settings.NATS)
	if err != nil {
		return nil, err
	}
	if len(opts.URLs) == 0 {
		for addr := range strings.SplitSeq(string(u.settings.NATS), ",") {
			// The hub's own credentials are not for nodes.
			scheme, rest, _ := strings.Cut(withScheme(strings.TrimSpace(addr), "nats"), "://")
			opts.URLs = append(opts.URLs, scheme+"://"+rest[strings.LastIndex(rest, "@")+1:])
		}
	}
	u.hub, err = enrol.NewHub(registry, opts)
	return link, err
}

func (u *uplink) addHubServer(registry *enrol.Registry, opts enrol.Options) (unpacker, error) {
	s := u.settings
	// Join files name this port, so it never gives way to a free one.
	listener, err := net.Listen("tcp", cmp.Or(s.NATSListen, defaultNATSAddr))
	if err != nil {
		return nil, s.Blame("nats-listen", fmt.Errorf("%w: stop what is using it, or choose another address", err))
	}
	u.proc.closers = append(u.proc.closers, func() error { listener.Close(); return nil })
	opts.Listener = listener
	if u.hub, err = enrol.NewHub(registry, opts); err != nil {
		return nil, err
	}

	u.proc.reloader.add(reloadable{u.hub.ReloadCertificate, func() []validity { return chainValidity("nats-cert", s.NATSCert) }})

	own := embedded.Options{Streams: Streams(s, hubStreamSize), MaxDisk: anyDisk, SyncAlways: s.NATSSync, Logger: u.proc.log, Link: u.linkOptions()}
	own.Adjust = func(o *server.Options) { fitMessages(o, s) }
	u.hub.Secure(&own)
	srv, err := u.startServer(own)
	if err != nil {
		return nil, err
	}
	u.link, u.proc.closers = srv, append(u.proc.closers, srv.Close)
	u.proc.parts = append(u.proc.parts, func(ctx context.Context) error { u.hub.Serve(ctx, srv); return nil })

	url := "nats://" + listener.Addr().String()
	u.proc.log.Info("the hub takes nodes", "url", url, "enrolled_only", !u.hub.Open())
	if u.hub.Open() {
		u.note = "This hub takes any client on this machine, at " + url + ". For other machines, run it with --nats-listen :4222 and enrol them."
	}
	return srv, nil
}

func unpackWarnings(s jetstream.UnpackStatus) (warnings []string) {
	if s.Stalled != "" {
		warnings = append(warnings, "Packs are waiting: "+s.Stalled)
	}
	for _, p := range s.Aside {
		warnings = append(warnings, fmt.Sprintf("A pack from node %s was set aside: %s", p.Node, p.Reason))
	}
	return warnings
}
