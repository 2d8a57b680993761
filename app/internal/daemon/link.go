package daemon

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// MaxConsumers lifts a stream's limit of 1,000, which 500 nodes reach: each
// route of each node has two.
const MaxConsumers = 1_000_000

func (b *base) addLink() error {
	switch {
	case b.settings.Hub == settings.None:
		return nil
	case b.settings.Hub == "" && b.join == nil:
		return b.addEmbedded()
	}
	link, err := b.dial(b.settings.Hub)
	if err == nil {
		b.link = link
	}
	return err
}

// dial links to the given servers, or else to those of the join file.
func (b *base) dial(given settings.URLs) (*jetstream.Link, error) {
	urls, opts, err := b.remote(given)
	if err != nil {
		return nil, err
	}
	link, err := jetstream.Dial(urls, opts)
	if err != nil {
		return nil, fmt.Errorf("set up the link to the hub: %w", err)
	}
	b.closers = append(b.closers, link.Close)
	b.reloader.add(reloadable{func() error { return b.reloadLink(link, given) }, b.linkCertificates})
	return link, nil
}

func (b *base) reloadLink(link *jetstream.Link, given settings.URLs) error {
	if err := b.rereadJoin(); err != nil {
		return err
	}
	urls, opts, err := b.remote(given)
	if err != nil {
		return err
	}
	if err := link.Reload(urls, opts); err != nil {
		return fmt.Errorf("the link to the hub: %w", err)
	}
	return nil
}

// remote returns what it takes to link to a server outside the process.
func (b *base) remote(given settings.URLs) (urls string, opts jetstream.Options, err error) {
	opts = b.linkOptions()
	opts.Streams = Streams(b.settings, -1)
	if b.join == nil {
		return string(given), opts, nil
	}
	err = b.join.Apply(&opts)
	return cmp.Or(string(given), strings.Join(b.join.URLs, ",")), opts, err
}

func (b *base) linkCertificates() []validity {
	s := b.settings
	all := append(chainValidity("hub-cert", s.HubCert), authorityValidity("hub-ca", readOrNothing(s.HubCA))...)
	if b.join != nil {
		all = append(all, authorityValidity("join", []byte(b.join.CA))...)
	}
	return all
}

func (b *base) linkOptions() jetstream.Options {
	s := b.settings
	var pack jetstream.PackOptions
	if s.Pack {
		pack = Layout(s).Packing(b.name)
	}
	return jetstream.Options{
		Pack: pack, Name: "edgepost " + b.name, Logger: b.log, Domain: s.Domain,
		Token: string(s.HubToken), User: s.HubUser, Password: string(s.HubPassword),
		NKeyFile: string(s.HubNKey), CredsFile: string(s.HubCreds),
		CAFile: string(s.HubCA), CertFile: string(s.HubCert), KeyFile: string(s.HubKey),
	}
}

// Streams describes UP and DOWN, of the usual size unless the settings give
// one. A full one refuses messages, so that nodes hold them.
func Streams(s *settings.Settings, usualSize int64) []jetstream.StreamConfig {
	up := jetstream.StreamConfig{
		Name: s.UpStream, Subjects: []string{s.UpPrefix + ".>"},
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
