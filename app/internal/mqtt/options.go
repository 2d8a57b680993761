package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/mqtt/broker"
	"github.com/edgepost/edgepost/internal/subject"
)

// Options say what to subscribe to. Only Topics is required.
type Options struct {
	// Broker is mqtt://HOST[:PORT] or mqtts://HOST[:PORT].
	// Default: mqtt://127.0.0.1:1883.
	Broker string
	// Topics are filters, which may hold the wildcards + and #.
	Topics []string
	// ClientID names the session at the broker. Default: edgepost-<node>.
	ClientID string
	// Username and Password log in to the broker. They may also stand in Broker.
	Username, Password string
	// CAFile replaces the system's authorities. CertFile and KeyFile are the
	// client's certificate. All are PEM files, and need mqtts.
	CAFile, CertFile, KeyFile string
	// AllowPlaintext permits a broker beyond loopback without TLS.
	AllowPlaintext bool
	// Prefix, if set, goes before each subject.
	Prefix string
	// MaxMessageSize is the outbox's limit on a message. Default: 1 MiB.
	MaxMessageSize int64
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// broker returns the broker with the login that counts.
func (o Options) broker() (broker.Broker, error) {
	endpoint := bridge.Endpoint{URL: cmp.Or(o.Broker, "127.0.0.1"), CAFile: o.CAFile, CertFile: o.CertFile, KeyFile: o.KeyFile}
	b, err := broker.Parse(endpoint, o.AllowPlaintext)
	if err != nil {
		return b, err
	}
	b.Username, b.Password = cmp.Or(o.Username, b.Username), cmp.Or(o.Password, b.Password)
	if b.Password != "" && b.Username == "" {
		return b, errors.New("a password needs a user name")
	}
	return b, nil
}

func (o Options) checkPrefix() error {
	if o.Prefix == "" {
		return nil
	}
	if err := subject.Check(o.Prefix); err != nil {
		return fmt.Errorf("prefix %w", err)
	}
	if first, _, _ := strings.Cut(o.Prefix, "."); subject.Reserved(first) {
		return fmt.Errorf("prefix %q is reserved", o.Prefix)
	}
	return nil
}
