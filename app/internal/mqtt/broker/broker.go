// Package broker says where an MQTT broker is, and whether it may be reached so.
// MQTT in and MQTT out share it. It opens no connection.
package broker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// Broker is a checked endpoint.
type Broker struct {
	// Username and Password are those in the URL.
	Username, Password string

	host, port string
	secure     bool
	endpoint   bridge.Endpoint
}

// errURL does not quote the URL: in one that does not parse, any part may be the password.
var errURL = errors.New("the broker must be mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")

// Parse reads no file. It refuses a broker beyond loopback without TLS, unless allowPlaintext.
func Parse(e bridge.Endpoint, allowPlaintext bool) (Broker, error) {
	text := e.URL
	if !strings.Contains(text, "://") {
		text = "mqtt://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return Broker{}, errURL
	}
	b := Broker{Username: u.User.Username(), host: u.Hostname(), endpoint: e}
	b.Password, _ = u.User.Password()
	switch u.Scheme {
	case "mqtts", "ssl", "tls":
		b.port, b.secure = cmp.Or(u.Port(), "8883"), true
	case "mqtt", "tcp":
		b.port = cmp.Or(u.Port(), "1883")
	}
	switch port, err := strconv.ParseUint(b.port, 10, 16); {
	case err != nil || port == 0:
		return Broker{}, errURL
	case !b.secure && e.HasCertificates():
		return Broker{}, errors.New("certificate files need a broker that starts with mqtts://")
	case (e.CertFile == "") != (e.KeyFile == ""):
		return Broker{}, errors.New("a client certificate needs both a certificate file and a key file")
	case !b.secure && !b.local() && !allowPlaintext:
		return Broker{}, fmt.Errorf("%s is beyond loopback and has no TLS: use mqtts://, or waive TLS with --mqtt-no-tls", b)
	}
	return b, nil
}

func (b Broker) local() bool { return b.host == "localhost" || net.ParseIP(b.host).IsLoopback() }

// Address is HOST:PORT.
func (b Broker) Address() string { return net.JoinHostPort(b.host, b.port) }

// String holds no secret.
func (b Broker) String() string {
	if b.secure {
		return "mqtts://" + b.Address()
	}
	return "mqtt://" + b.Address()
}

// TLS reads the certificate files. It returns nil for plain TCP.
func (b Broker) TLS() (config *tls.Config, err error) {
	if b.secure {
		config, err = b.endpoint.TLS(b.host)
	}
	return config, err
}

// Same reports whether the two are known to be one broker. It may have further
// names and ports, which nothing shows.
func (b Broker) Same(other Broker) bool {
	return b.port == other.port && strings.EqualFold(b.machine(), other.machine())
}

func (b Broker) machine() string {
	if b.host == "127.0.0.1" || b.host == "::1" {
		return "localhost"
	}
	return b.host
}
