package mqtt

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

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

// A broker is where to connect, and as whom.
type broker struct {
	address            string
	tls                *tls.Config // nil for plain TCP
	username, password string
}

// String holds no secret.
func (b broker) String() string {
	if b.tls != nil {
		return "mqtts://" + b.address
	}
	return "mqtt://" + b.address
}

// errBrokerURL does not quote the URL: in one that does not parse, any part
// may be the password.
var errBrokerURL = errors.New("the broker must be mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")

func (o Options) broker() (b broker, err error) {
	text := cmp.Or(o.Broker, "127.0.0.1")
	if !strings.Contains(text, "://") {
		text = "mqtt://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return b, errBrokerURL
	}
	port := "1883"
	switch u.Scheme {
	case "mqtts", "ssl", "tls":
		port = "8883"
		b.tls, err = o.tlsConfig(u.Hostname())
		if err != nil {
			return b, err
		}
	case "mqtt", "tcp":
		if o.CAFile+o.CertFile+o.KeyFile != "" {
			return b, errors.New("certificate files need a broker that starts with mqtts://")
		}
	default:
		return b, errBrokerURL
	}
	port = cmp.Or(u.Port(), port)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return b, errBrokerURL
	}
	inURL, _ := u.User.Password()
	b.address = net.JoinHostPort(u.Hostname(), port)
	b.username, b.password = cmp.Or(o.Username, u.User.Username()), cmp.Or(o.Password, inURL)
	local := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	switch {
	case b.password != "" && b.username == "":
		return b, errors.New("a password needs a user name")
	case b.tls == nil && !local && !o.AllowPlaintext:
		return b, fmt.Errorf("%s is beyond loopback and has no TLS: use mqtts://, or waive TLS with --mqtt-no-tls", b)
	}
	return b, nil
}

func (o Options) tlsConfig(host string) (*tls.Config, error) {
	cfg := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		pem, err := os.ReadFile(o.CAFile)
		if err != nil {
			return nil, fmt.Errorf("CA file: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("CA file %s holds no PEM certificate", o.CAFile)
		}
	}
	if (o.CertFile == "") != (o.KeyFile == "") {
		return nil, errors.New("a client certificate needs both a certificate file and a key file")
	}
	if o.CertFile != "" {
		cert, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("client certificate %s: %w", o.CertFile, err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

func (o Options) checkPrefix() error {
	if o.Prefix == "" {
		return nil
	}
	if err := subject.Check(o.Prefix); err != nil {
		return fmt.Errorf("prefix %w", err)
	}
	if first, _, _ := strings.Cut(o.Prefix, "."); reserved(first) {
		return fmt.Errorf("prefix %q is reserved", o.Prefix)
	}
	return nil
}
