package jetstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/store"
)

// StreamConfig describes a stream to the broker.
type StreamConfig = natsjs.StreamConfig

// Options set a link up. The zero value suits an open server whose streams
// exist.
type Options struct {
	// Streams are created when missing, and never changed. One that has only
	// a Name is looked up and not created. A subject that none of them stores
	// is looked up with STREAM.NAMES. Set AllowBatchPublish for speed: servers
	// that do not know it go without.
	Streams []StreamConfig
	// Provide is called for a subject or filter that no stream stores. It
	// sees to it that one does, and returns its name.
	Provide func(ctx context.Context, subject string) (stream string, err error)
	// Domain is the JetStream domain that holds the streams.
	Domain string
	// Synced says that the broker syncs each write before it acknowledges it.
	Synced bool
	// Pack turns packing on.
	Pack PackOptions

	// OwnSubjects are filters, such as "up.n1.>", on which nobody else
	// publishes. A link that may read nothing else from a stream checks its
	// anchors against the last message on such a filter.
	OwnSubjects []string
	// Consumers gives, by filter, the only consumer names that the link may
	// use to read that filter or a part of it. Each reader takes one name for
	// as long as it reads. For other filters, names are made up.
	Consumers map[string][]string
	// InboxPrefix starts the subjects on which replies come. It defaults to
	// "_INBOX", or to that of a wrapped connection.
	InboxPrefix string

	// StallTimeout is how long a link may carry nothing while an answer is
	// due, before it counts as broken. It defaults to 45 seconds.
	StallTimeout time.Duration
	// Logger is told when the link goes up or down. By default nothing is.
	Logger *slog.Logger

	// The rest is for Dial alone. Files are read again at each connect.

	// Name is what the server's monitoring calls this client.
	Name string
	// TLS, CAFile, or CertFile with KeyFile, each make TLS a must.
	TLS                       *tls.Config
	CAFile, CertFile, KeyFile string
	// Credentials may also stand in a URL, and then hold for that server.
	Token, User, Password string
	// NKeyFile holds a seed, and CredsFile a user's JWT with its seed.
	NKeyFile, CredsFile string
	// NATS options are applied last. Those on reconnecting, pings and write
	// timeouts have no effect, since the link sees to these itself.
	NATS []nats.Option
}

// PackOptions make a link send many messages as one compressed pack, for a hub
// that runs [Link.Unpack]. Such a link serves one outbox.
type PackOptions struct {
	// Prefix starts the node's own subjects and ends in its name, as "up.n1"
	// does. Other subjects go plain. Packing is off if it is empty.
	Prefix string
	// Stream holds the packs. It defaults to "PACKS".
	Stream string
	// Subject is one word, "pack" by default. Packs go to <Subject>.<node>.
	Subject string
}

func (o PackOptions) names() pack.Names {
	return pack.NewNames(o.Stream, o.Subject, o.Prefix[strings.LastIndexByte(o.Prefix, '.')+1:])
}

func (o PackOptions) check() error {
	if o == (PackOptions{}) {
		return nil
	}
	if subject.Check(o.Prefix) != nil || !strings.Contains(o.Prefix, ".") {
		return fmt.Errorf("Pack.Prefix %q must be the start of the node's subjects and end in its name, such as up.n1", o.Prefix)
	}
	return checkPackNames(o.names())
}

func checkPackNames(p pack.Names) error {
	return errors.Join(checkToken("the packs' stream", p.Stream), checkToken("the packs' subject", p.Word))
}

const defaultStallTimeout = 45 * time.Second

// normalize checks the options that Dial and Wrap share, and fills in defaults.
func (o *Options) normalize() error {
	if o.StallTimeout < 0 {
		return fmt.Errorf("StallTimeout %v is negative", o.StallTimeout)
	}
	o.StallTimeout = cmp.Or(o.StallTimeout, defaultStallTimeout)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.InboxPrefix != "" {
		if err := subject.Check(o.InboxPrefix); err != nil {
			return fmt.Errorf("InboxPrefix %w", err)
		}
	}
	errs := []error{o.Pack.check()}
	if o.Domain != "" {
		errs = append(errs, checkToken("domain", o.Domain))
	}
	for _, cfg := range o.Streams {
		errs = append(errs, checkToken("stream name", cfg.Name), checkFilters("a subject of stream "+cfg.Name, cfg.Subjects...))
	}
	for filter, names := range o.Consumers {
		errs = append(errs, checkFilters("a filter in Consumers", filter))
		for _, name := range names {
			errs = append(errs, checkToken("consumer name", name))
		}
	}
	return errors.Join(append(errs, checkFilters("one of OwnSubjects", o.OwnSubjects...))...)
}

func checkToken(what, name string) error {
	if subject.Check(name) != nil || strings.ContainsAny(name, `./\`) {
		return fmt.Errorf("%s %q must be one word, with no dot, slash or wildcard", what, name)
	}
	return nil
}

func checkFilters(what string, filters ...string) error {
	for _, filter := range filters {
		if err := subject.CheckFilter(filter); err != nil {
			return fmt.Errorf("%s %w", what, err)
		}
	}
	return nil
}

// ClientOptions returns the options of nats.go with which the link connects,
// for a program that needs a second connection with the same credentials.
func (o Options) ClientOptions() (nats.Options, error) {
	client := nats.GetDefaultOptions()
	client.Name, client.InboxPrefix = o.Name, o.InboxPrefix
	client.Token, client.User, client.Password = o.Token, o.User, o.Password
	client.Timeout = max(cmp.Or(o.StallTimeout, defaultStallTimeout)*2/3, 2*time.Second)
	switch {
	case (o.CertFile == "") != (o.KeyFile == ""):
		return client, errors.New("CertFile and KeyFile go together, and only one is set")
	case o.Password != "" && o.User == "":
		return client, errors.New("a password is set without a user")
	case o.NKeyFile != "" && o.CredsFile != "":
		return client, errors.New("both NKeyFile and CredsFile are set: choose one")
	}
	var list []nats.Option
	if o.TLS != nil {
		list = append(list, nats.Secure(o.TLS.Clone()))
	}
	if o.CAFile != "" {
		list = append(list, nats.RootCAs(o.CAFile))
	}
	if o.CertFile != "" {
		list = append(list, nats.ClientCert(o.CertFile, o.KeyFile))
	}
	if o.NKeyFile != "" {
		option, err := nats.NkeyOptionFromSeed(o.NKeyFile)
		if err != nil {
			return client, fmt.Errorf("NKeyFile %s: %w", o.NKeyFile, err)
		}
		list = append(list, option)
	}
	if o.CredsFile != "" {
		if _, err := os.Stat(o.CredsFile); err != nil {
			return client, fmt.Errorf("CredsFile: %w", err)
		}
		// Only a creds file has a seed that can be found like this.
		if _, err := nats.NkeyOptionFromSeed(o.CredsFile); err != nil {
			return client, fmt.Errorf("CredsFile %s: %w", o.CredsFile, err)
		}
		list = append(list, nats.UserCredentials(o.CredsFile))
	}
	for _, option := range append(list, o.NATS...) {
		if err := option(&client); err != nil {
			return client, err
		}
	}
	return client, nil
}

func invalid(err error) error { return fmt.Errorf("%w link: %w", store.ErrInvalid, err) }
