package daemon

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/enrol"
	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/share"
	"github.com/edgepost/edgepost/internal/streamctl"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// MaxConsumers lifts a stream's limit of 1,000, which 500 nodes reach: each
// route of each node has two.
const MaxConsumers = 1_000_000

// anyDisk lifts the limit that a server in the process puts on all its streams
// together. Each has its own, and the server's could not follow a resize.
const anyDisk = 1 << 60

// defaultNATSAddr is where a server in the process listens, on a node and on a hub.
const defaultNATSAddr = "127.0.0.1:4222"

// uplink sets up the daemon's link: to a hub, to an embedded server, or on a hub
// to its own server or the operator's.
type uplink struct {
	settings *settings.Settings
	role     Role
	proc     *process
	name     string // the node's

	// link is nil if the node holds its messages.
	link transport.Link
	// join is set on an enrolled node, and hub on a hub.
	join *joinfile.File
	hub  *enrol.Hub
	// shares is set on a hub.
	shares *share.Shares
	// setFloor tells the inbox where a new join file's commands start.
	setFloor func(transport.Position) error
	// note tells the user how far messages go, if that may surprise.
	note string
}

func (u *uplink) addNodeLink() error {
	switch {
	case u.settings.Hub == settings.None:
		return nil
	case u.settings.Hub == "" && u.join == nil:
		return u.addEmbedded()
	}
	_, err := u.dial(u.settings.Hub)
	return err
}

// dial makes the link one to the given servers, or else to those of the join file.
func (u *uplink) dial(given settings.URLs) (*jetstream.Link, error) {
	urls, opts, err := u.remote(given)
	if err != nil {
		return nil, err
	}
	link, err := jetstream.Dial(urls, opts)
	if err != nil {
		return nil, fmt.Errorf("set up the link to the hub: %w", err)
	}
	u.link, u.proc.closers = link, append(u.proc.closers, link.Close)
	u.proc.reloader.add(reloadable{func() error { return u.reloadLink(link, given) }, u.linkCertificates})
	return link, nil
}

func (u *uplink) reloadLink(link *jetstream.Link, given settings.URLs) error {
	if err := u.rereadJoin(); err != nil {
		return err
	}
	urls, opts, err := u.remote(given)
	if err != nil {
		return err
	}
	if err := link.Reload(urls, opts); err != nil {
		return fmt.Errorf("the link to the hub: %w", err)
	}
	return nil
}

// remote returns what it takes to link to a server outside the process.
func (u *uplink) remote(given settings.URLs) (urls string, opts jetstream.Options, err error) {
	opts = u.linkOptions()
	opts.Streams = Streams(u.settings, -1)
	if u.join == nil {
		return string(given), opts, nil
	}
	err = u.join.Apply(&opts)
	return cmp.Or(string(given), strings.Join(u.join.URLs, ",")), opts, err
}

func (u *uplink) linkCertificates() []validity {
	s := u.settings
	all := append(chainValidity("hub-cert", s.HubCert), authorityValidity("hub-ca", readOrNothing(s.HubCA))...)
	if u.join != nil {
		all = append(all, authorityValidity("join", []byte(u.join.CA))...)
	}
	return all
}

func (u *uplink) linkOptions() jetstream.Options {
	s := u.settings
	var pack jetstream.PackOptions
	if s.Pack {
		pack = Layout(s).Packing(u.name)
	}
	return jetstream.Options{
		Pack: pack, Name: "edgepost " + u.name, Logger: u.proc.log, Domain: s.Domain,
		Token: string(s.HubToken), User: s.HubUser, Password: string(s.HubPassword),
		NKeyFile: string(s.HubNKey), CredsFile: string(s.HubCreds),
		CAFile: string(s.HubCA), CertFile: string(s.HubCert), KeyFile: string(s.HubKey),
	}
}

// streamOptions have a hub manage its streams on any server. A node does so only on its own.
func (u *uplink) streamOptions() app.StreamOptions {
	opts := app.StreamOptions{Size: int64(u.settings.StreamSize)}
	if u.hub != nil {
		opts.Manage, opts.Enrolled = true, u.hub.IsEnrolled
	}
	return opts
}

// Streams describes UP and DOWN, of the usual size unless the settings give
// one. A full one refuses messages, so that nodes hold them.
func Streams(s *settings.Settings, usualSize int64) []jetstream.StreamConfig {
	up := jetstream.StreamConfig{
		Name: s.UpStream, Description: streamctl.Mark, Subjects: []string{s.UpPrefix + ".>"},
		Storage: natsjs.FileStorage, Replicas: s.StreamReplicas, Discard: natsjs.DiscardNew,
		MaxBytes: cmp.Or(int64(s.StreamSize), usualSize), MaxAge: time.Duration(s.StreamAge),
		AllowBatchPublish: true, AllowDirect: true,
		MaxConsumers: MaxConsumers,
	}
	down := up
	down.Name, down.Subjects = s.DownStream, []string{s.DownPrefix + ".>"}
	if up.Name == down.Name {
		up.Subjects = append(up.Subjects, down.Subjects...)
		return []jetstream.StreamConfig{up}
	}
	return []jetstream.StreamConfig{up, down}
}
