package kafka

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/edgepost/edgepost/app/internal/bridge"
)

const defaultPort = "9092"

// The SASL mechanisms, as Kafka names them.
const (
	saslPlain    = "PLAIN"
	saslScram256 = "SCRAM-SHA-256"
	saslScram512 = "SCRAM-SHA-512"
)

// address says how to reach a cluster.
type address struct {
	endpoint bridge.Endpoint
	// brokers are asked first, each as HOST:PORT. They name the rest.
	brokers        []string
	tls            bool
	user, password string
	// mechanisms are those that the login may use, the best first. With no user there is none.
	mechanisms []string
}

// These quote nothing, since any part of a malformed URL may be a piece of the password.
var (
	errUnescaped = errors.New("the URL is malformed; in a login, write each of @ / ? # % and space as %40 %2F %3F %23 %25 and %20")
	errBrokers   = errors.New("the URL needs one or more brokers, as in kafka://HOST:PORT,HOST:PORT")
	errPath      = errors.New("the URL takes no path: name the topic with the key topic")
	errQuery     = errors.New("the URL takes one parameter: sasl=scram-sha-512, sasl=scram-sha-256 or sasl=plain")
)

// These are compiled on first use, so a node without Kafka does not pay for them.
var (
	// Package url takes no list of hosts.
	urlParts   = pattern(`^(?i:kafka(s?))://(?:([^/?#]*)@)?([^/?#@]*)(/[^?#@]*)?(?:\?([^#@]*))?$`)
	brokerName = pattern(`^(?:([\w.-]+)|\[([[:xdigit:]:.]+)\])(?::(\d+))?$`)
)

func pattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// parseAddress reads kafka://USER:PASSWORD@HOST:PORT,HOST:PORT?sasl=MECHANISM. The URL
// is the value of the setting key, which is "to" or "from".
func parseAddress(key string, e bridge.Endpoint) (address, error) {
	a, err := parseURL(e.URL)
	a.endpoint = e
	switch {
	case err != nil:
		return address{}, &bridge.SettingError{Key: key, Err: err}
	case a.user == "" && (a.password+e.PasswordFile != "" || a.mechanisms != nil):
		return address{}, bridge.Malformed(key, "a login needs a user name: put one and an @ before the hosts")
	case a.user != "" && a.password+e.PasswordFile == "":
		return address{}, bridge.Malformed(key, "the user needs a password: put it in the URL, or set password-file")
	case !a.tls && e.HasCertificates():
		return address{}, bridge.Malformed(key, "ca, cert and key need TLS: start the URL with kafkas://")
	case e.CertFile != "" && e.KeyFile == "":
		return address{}, bridge.Malformed("cert", "it needs key too")
	case e.CertFile == "" && e.KeyFile != "":
		return address{}, bridge.Malformed("key", "it needs cert too")
	}
	if a.user != "" && a.mechanisms == nil {
		a.mechanisms = []string{saslScram512, saslScram256}
		// PLAIN sends the password as it is, so without TLS it must be asked for.
		if a.tls {
			a.mechanisms = append(a.mechanisms, saslPlain)
		}
	}
	return a, nil
}

func parseURL(text string) (address, error) {
	m := urlParts().FindStringSubmatch(text)
	if m == nil {
		return address{}, errUnescaped
	}
	login, hosts, path, query := m[2], m[3], m[4], m[5]
	user, password, _ := strings.Cut(login, ":")
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	switch {
	case userErr != nil || passwordErr != nil:
		return address{}, errUnescaped
	case strings.HasPrefix(path, "//"): // Each broker was given a scheme.
		return address{}, errBrokers
	case len(path) > 1:
		return address{}, errPath
	}
	a := address{tls: m[1] != "", user: user, password: password}
	for host := range strings.SplitSeq(hosts, ",") {
		broker, ok := parseBroker(strings.TrimSpace(host))
		if !ok {
			return address{}, errBrokers
		}
		a.brokers = append(a.brokers, broker)
	}
	switch query = strings.ToUpper(query); query {
	case "":
	case "SASL=" + saslPlain, "SASL=" + saslScram256, "SASL=" + saslScram512:
		a.mechanisms = []string{strings.TrimPrefix(query, "SASL=")}
	default:
		return address{}, errQuery
	}
	return a, nil
}

func parseBroker(text string) (hostPort string, ok bool) {
	m := brokerName().FindStringSubmatch(text)
	if m == nil {
		return "", false
	}
	if m[3] == "" {
		m[3] = defaultPort
	}
	port, err := strconv.ParseUint(m[3], 10, 16)
	return net.JoinHostPort(m[1]+m[2], m[3]), err == nil && port > 0
}

// isTopicName reports whether Kafka allows a topic of that name.
func isTopicName(name string) bool {
	return name != "" && len(name) <= 249 && name != "." && name != ".." && strings.Map(legalInTopic, name) == name
}
