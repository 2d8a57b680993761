package rabbitmq

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

// maxShortString is AMQP's limit on names, such as those of queues and virtual hosts.
const maxShortString = 255

// address says how to reach a broker.
type address struct {
	endpoint   bridge.Endpoint
	host, port string
	vhost      string
	tls        bool
	// With no user, the login is the client certificate's, or else the broker's guest.
	user, password string
}

// These quote nothing, since any part of a malformed URL may be a piece of the password.
var (
	errUnescaped = errors.New("the URL is malformed; in a login, write each of @ / ? # % and space as %40 %2F %3F %23 %25 and %20")
	errHost      = errors.New("the URL needs one broker, as in amqp://HOST:PORT/VHOST")
	errVhost     = errors.New("the URL's path is one virtual host of at most 255 bytes: write a slash in its name as %2F")
	errQuery     = errors.New("the URL takes no parameters: name certificates with the keys ca, cert and key")
)

// parseAddress reads amqp://USER:PASSWORD@HOST:PORT/VHOST. The URL is the value of the
// setting key, which is "to" or "from".
func parseAddress(key string, e bridge.Endpoint) (address, error) {
	a, err := parseURL(e.URL)
	a.endpoint = e
	switch {
	case err != nil:
		return address{}, &bridge.SettingError{Key: key, Err: err}
	case a.user == "" && a.password+e.PasswordFile != "":
		return address{}, bridge.Malformed(key, "a login needs a user name: put one and an @ before the host")
	case a.user != "" && a.password+e.PasswordFile == "":
		return address{}, bridge.Malformed(key, "the user needs a password: put it in the URL, or set password-file")
	case !a.tls && e.HasCertificates():
		return address{}, bridge.Malformed(key, "ca, cert and key need TLS: start the URL with amqps://")
	}
	return a, nil
}

func parseURL(text string) (address, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "amqp" && u.Scheme != "amqps" {
		return address{}, errUnescaped
	}
	a := address{host: u.Hostname(), port: cmp.Or(u.Port(), "5672"), tls: u.Scheme == "amqps", user: u.User.Username()}
	if a.tls {
		a.port = cmp.Or(u.Port(), "5671")
	}
	a.password, _ = u.User.Password()
	a.vhost = cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")
	path := strings.TrimPrefix(u.EscapedPath(), "/")
	switch port, err := strconv.ParseUint(a.port, 10, 16); {
	case strings.Contains(path+u.RawQuery+u.Fragment, "@"):
		return address{}, errUnescaped
	case a.host == "" || strings.Contains(a.host, ",") || err != nil || port == 0:
		return address{}, errHost
	case u.RawQuery+u.Fragment != "":
		return address{}, errQuery
	case path != "/" && strings.Contains(path, "/") || len(a.vhost) > maxShortString:
		return address{}, errVhost
	}
	return a, nil
}

func (a address) hostPort() string { return net.JoinHostPort(a.host, a.port) }
