package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const dialTimeout = 10 * time.Second

// client is a franz-go client that can say why it does not get through. By itself that
// retries in silence, and then reports only that time ran out.
type client struct {
	kgo     *kgo.Client
	address address
	watch   *connectionWatch
}

// newClient connects only when the client is first used. Close its kgo.
func (a address) newClient(opts ...kgo.Opt) (*client, error) {
	watch := &connectionWatch{}
	all := []kgo.Opt{
		kgo.SeedBrokers(a.brokers...), kgo.ClientID("edgepost"), kgo.Dialer(a.dialPatiently), kgo.WithHooks(watch),
		// Otherwise a broker can ask an idle client to send it metrics.
		kgo.DisableClientMetrics(),
	}
	var logins []sasl.Mechanism
	for _, name := range a.mechanisms {
		logins = append(logins, a.login(name))
	}
	if logins != nil {
		all = append(all, kgo.SASL(logins...))
	}
	cl, err := kgo.NewClient(append(all, opts...)...)
	if err != nil {
		return nil, err
	}
	return &client{kgo: cl, address: a, watch: watch}, nil
}

func (a address) dialPatiently(ctx context.Context, network, broker string) (net.Conn, error) {
	conn, err := a.dial(ctx, network, broker)
	if err != nil {
		return nil, err
	}
	return &patientConn{conn: conn}, nil
}

func (a address) dial(ctx context.Context, network, broker string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	if !a.tls {
		return dialer.DialContext(ctx, network, broker)
	}
	host, _, err := net.SplitHostPort(broker)
	if err != nil {
		return nil, err
	}
	config, err := a.endpoint.TLS(host)
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, network, broker)
}

// login reads the password for each connection.
func (a address) login(mechanism string) sasl.Mechanism {
	scramAuth := func(context.Context) (scram.Auth, error) {
		password, err := a.endpoint.Password(a.password)
		return scram.Auth{User: a.user, Pass: password}, err
	}
	switch mechanism {
	case saslScram512:
		return scram.Sha512(scramAuth)
	case saslScram256:
		return scram.Sha256(scramAuth)
	}
	return plain.Plain(func(context.Context) (plain.Auth, error) {
		password, err := a.endpoint.Password(a.password)
		return plain.Auth{User: a.user, Pass: password}, err
	})
}

// explain returns the error of a call to the cluster, with its cause and no secret. If
// that is no answer of a broker, the cause is why the latest connection failed, if any did.
func (c *client) explain(err error) error {
	if err == nil {
		return nil
	}
	broker, failure := c.watch.latest()
	if _, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err); hungUp && failure == nil && c.address.user == "" {
		return &connectionError{text: "a broker hung up at the first request: if it wants one, put a login in the URL", err: err}
	}
	if _, answered := errors.AsType[*kerr.Error](err); failure == nil || answered && !isLoginError(err) {
		return err
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(failure, os.ErrDeadlineExceeded) {
		return err // A broker that was reached has fallen silent, and the failure is another's.
	}
	return &connectionError{broker: broker, text: c.address.describe(broker, failure), err: err}
}

func isLoginError(err error) bool {
	return errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, kerr.UnsupportedSaslMechanism) || errors.Is(err, kerr.IllegalSaslState)
}

// connectionError tells the cause in the place of err, which it still matches.
type connectionError struct {
	broker, text string
	err          error
}

func (e *connectionError) Error() string { return e.text }

func (e *connectionError) Unwrap() error { return e.err }

// describe quotes no broker's words about a login, since those may repeat what was sent.
func (a address) describe(broker string, failure error) string {
	mechanisms := strings.Join(a.mechanisms, " or ")
	switch {
	case errors.Is(failure, kerr.SaslAuthenticationFailed):
		return fmt.Sprintf("the broker %s refused the login: check the user and the password, and that they are for %s (sasl= in the URL)", broker, mechanisms)
	case errors.Is(failure, errLoginCut):
		return fmt.Sprintf("the broker %s hung up during the login: check the user and the password, and that they are for %s (sasl= in the URL)", broker, mechanisms)
	case errors.Is(failure, kerr.UnsupportedSaslMechanism):
		return fmt.Sprintf("the broker %s takes no login by %s: name its mechanism in the URL, as in ?sasl=plain", broker, mechanisms)
	case errors.Is(failure, kerr.IllegalSaslState):
		return fmt.Sprintf("the broker %s expects no login on this port: take the user out of the URL", broker)
	}
	if _, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](failure); hungUp && !a.tls {
		return fmt.Sprintf("the broker %s hung up at once: if it wants TLS, start the URL with kafkas://", broker)
	}
	return fmt.Sprintf("no connection to the broker %s: %v", broker, failure)
}

var errLoginCut = errors.New("the connection ended during the login")

// connectionWatch remembers the latest connection that failed.
type connectionWatch struct {
	mu      sync.Mutex
	broker  string
	failure error
	// cut is the broker whose login has just broken off.
	cut string
}

func brokerAddress(meta kgo.BrokerMetadata) string {
	return net.JoinHostPort(meta.Host, fmt.Sprint(meta.Port))
}

// OnBrokerE2E implements [kgo.HookBrokerE2E].
func (w *connectionWatch) OnBrokerE2E(meta kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.SASLAuthenticate.Int16() && e2e.ReadErr != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.cut = brokerAddress(meta)
	}
}

// OnBrokerConnect implements [kgo.HookBrokerConnect]. It is called once the login is over.
func (w *connectionWatch) OnBrokerConnect(meta kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	broker := brokerAddress(meta)
	cut := w.cut == broker
	if cut {
		w.cut = ""
	}
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed):
	case err != nil && cut:
		w.broker, w.failure = broker, errLoginCut
	case err != nil, w.broker == broker:
		w.broker, w.failure = broker, err
	}
}

// latest returns the latest failure, unless that broker has been reached since.
func (w *connectionWatch) latest() (broker string, failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.broker, w.failure
}
