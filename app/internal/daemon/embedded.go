package daemon

import (
	"cmp"
	"crypto/tls"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/transport/embedded"
)

func (u *uplink) addEmbedded() error {
	s := u.settings
	config, adjust, err := u.serverConfig()
	if err != nil {
		return err
	}
	listen := s.NATSListen
	switch {
	case listen == settings.None:
		listen = ""
	case listen == "" && config.Port == 0:
		listen = u.proc.orFreePort(defaultNATSAddr, "NATS")
	}
	if err := checkExposure(config, listen, s.NATSNoTLS); err != nil {
		return err
	}

	own := s.Domain == "" || s.Domain == config.JetStreamDomain
	opts := embedded.Options{
		Listen: listen, ConfigFile: string(s.NATSConfig), Streams: Streams(s, -1), SyncAlways: s.NATSSync,
		Logger: u.proc.log, Link: u.linkOptions(), Adjust: adjust,
	}
	if own {
		// This server shares a clock that may jump, so nothing in it ages.
		opts.Streams = Streams(s, 1<<30)
		for i := range opts.Streams {
			opts.Streams[i].MaxAge = 0
		}
	}
	if config.JetStreamMaxStore <= 0 && config.Cluster.Port == 0 {
		opts.MaxDisk = anyDisk
	}
	srv, err := u.startServer(opts)
	if err != nil {
		return err
	}
	u.proc.reloader.add(reloadable{func() error { return u.reloadEmbedded(srv, opts) }, u.embeddedCertificates})
	u.link, u.proc.closers = srv, append(u.proc.closers, srv.Close)
	if srv.URL() != "" {
		u.proc.log.Info("the embedded server takes NATS clients", "url", srv.URL())
	}
	if own && len(config.LeafNode.Remotes) == 0 && config.Cluster.Port == 0 && config.Gateway.Port == 0 {
		u.note = "Messages go no further than this machine: they stay in the embedded server"
		if srv.URL() != "" {
			u.note += " at " + srv.URL()
		}
		u.note += ". To send them on, run with --hub URL."
	}
	return nil
}

// serverConfig reads the server's options as the server will, so that an unsafe
// port is refused before it is open. adjust makes the changes that the settings ask for.
func (u *uplink) serverConfig() (config *server.Options, adjust func(*server.Options), err error) {
	s := u.settings
	config = &server.Options{}
	if s.NATSConfig != "" {
		if config, err = server.ProcessConfigFile(string(s.NATSConfig)); err != nil {
			return nil, nil, s.Blame("nats-config", err)
		}
	}
	var secure *tls.Config
	if s.NATSCert != "" {
		cert, err := tls.LoadX509KeyPair(string(s.NATSCert), string(s.NATSKey))
		if err != nil {
			return nil, nil, s.Blame("nats-cert", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	}
	adjust = func(o *server.Options) {
		o.Authorization = cmp.Or(string(s.NATSToken), o.Authorization)
		o.TLSConfig = cmp.Or(secure, o.TLSConfig)
		if s.NATSListen == settings.None {
			o.DontListen, o.Port = true, 0
		}
		fitMessages(o, s)
	}
	adjust(config)
	return config, adjust, nil
}

func (u *uplink) reloadEmbedded(srv *embedded.Server, opts embedded.Options) error {
	config, adjust, err := u.serverConfig()
	if err != nil {
		return err
	}
	if err := checkExposure(config, opts.Listen, u.settings.NATSNoTLS); err != nil {
		return err
	}
	opts.Adjust = adjust
	if err := srv.Reload(opts); err != nil {
		return fmt.Errorf("the embedded server: %w", err)
	}
	return nil
}

// embeddedCertificates has, of those in the server's own file, the first to expire.
func (u *uplink) embeddedCertificates() []validity {
	all := chainValidity("nats-cert", u.settings.NATSCert)
	if u.settings.NATSConfig == "" {
		return all
	}
	o, _, err := u.serverConfig()
	if err != nil {
		return all
	}
	configs := []*tls.Config{o.LeafNode.TLSConfig, o.Cluster.TLSConfig, o.Gateway.TLSConfig, o.Websocket.TLSConfig, o.MQTT.TLSConfig}
	if len(all) == 0 {
		configs = append(configs, o.TLSConfig)
	}
	for _, remote := range o.LeafNode.Remotes {
		configs = append(configs, remote.TLSConfig)
	}
	return append(all, firstToExpire("nats-config", configs)...)
}

// fitMessages lets the server take the largest message that the node does.
func fitMessages(o *server.Options, s *settings.Settings) {
	if o.MaxPayload == 0 && s.MaxMessageSize > server.MAX_PAYLOAD_SIZE {
		// A batch's headers come on top of a message's own.
		o.MaxPayload = int32(min(s.MaxMessageSize+4096, server.MAX_PENDING_SIZE))
	}
}
