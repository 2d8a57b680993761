package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func TestAURLNamesTheBrokerTheVirtualHostAndTheLogin(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"amqp://h":                    "h:5672 / :",
		"AMQPS://h/":                  "h:5671 / :",
		"amqp://u:p%40@[::1]:1/a%2Fb": "[::1]:1 a/b u:p@",
		"amqp://h/%2F":                "h:5672 / :",
		"amqp://h//":                  "h:5672 / :",
		"amqp://h/a/b":                "from: " + errVhost.Error(),
		"amqp://a,b":                  "from: " + errHost.Error(),
		"amqp:///v":                   "from: " + errHost.Error(),
		"amqp://h?heartbeat=1":        "from: " + errQuery.Error(),
		"amqp://u:12/34@h":            "from: " + errUnescaped.Error(),
		"amqp://u@h":                  "from: the user needs a password: put it in the URL, or set password-file",
	} {
		a, err := parseAddress("from", bridge.Endpoint{URL: url})
		got := fmt.Sprintf("%s %s %s:%s", a.hostPort(), a.vhost, a.user, a.password)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gives %s, want %s", url, got, want)
		}
	}
}

func FuzzNoPartOfAPasswordIsTakenForTheBroker(f *testing.F) {
	for _, password := range []string{"p", "1/2", "1?2", "1#2", "a@b/c", "%zz", "a b"} {
		f.Add(password)
	}
	f.Fuzz(func(t *testing.T, password string) {
		a, err := parseURL("amqp://u:" + password + "@broker/v")
		if err == nil && (a.hostPort() != "broker:5672" || a.vhost != "v") {
			t.Errorf("the password %q gives %s and %s", password, a.hostPort(), a.vhost)
		}
	})
}

// dialOnce returns why a login fails, or "<nil>".
func dialOnce(t *testing.T, e bridge.Endpoint) string {
	t.Helper()
	a, err := parseAddress("from", e)
	if err != nil {
		t.Fatal(err)
	}
	c, err := a.dial(wait.Context(t), "test")
	if err == nil {
		c.close(t.Context())
	}
	return fmt.Sprint(err)
}

func TestARefusedLoginIsNamedAndANewPasswordFileMendsIt(t *testing.T) {
	t.Parallel()
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare()
	q.publish(sourceMessages(1, 2, 0)...)
	user, url := q.host.NewUser()
	file := filepath.Join(t.TempDir(), "password")
	n := q.node()
	n.options.Endpoint = bridge.Endpoint{URL: strings.Replace(url, ":"+rabbittest.Password, "", 1), PasswordFile: file}
	q.must(os.WriteFile(file, []byte(rabbittest.Password+"x\n"), 0o600))
	n.start().awaitStall("the login was refused")
	q.must(os.WriteFile(file, []byte(rabbittest.Password+"\n"), 0o600))
	n.awaitStall("is closed to this user")
	q.host.Permit(user, "^$", "^$", "^orders$")
	n.expectUpTo(2)
}

func TestAMQPSVerifiesTheBrokerAndACertificateCanBeTheLogin(t *testing.T) {
	t.Parallel()
	q := newQueue(t, rabbittest.VirtualHost(t), "orders", amqp.QueueTypeClassic).declare()
	server, client := testcert.New(t), testcert.New(t)
	listener, claim, err := testprog.Reserve()
	q.must(err)
	defer claim.Close()
	_, port, _ := net.SplitHostPort(listener)
	// The client's certificate is its own authority, which Erlang takes only when told to.
	_, err = q.host.Server.Eval(fmt.Sprintf(`{ok, _} = application:ensure_all_started(ssl),
		ok = rabbit_networking:start_ssl_listener({"127.0.0.1", %s}, [{certfile, %q}, {keyfile, %q}, {cacertfile, %q},
			{verify, verify_peer}, {fail_if_no_peer_cert, true}, {verify_fun, {fun(_, _, S) -> {valid, S} end, none}}], 1, 1)`,
		port, server.Cert, server.Key, client.Cert))
	q.must(err)
	plain := strings.Replace(q.host.URL, q.host.Server.Address(), listener, 1)
	url := strings.Replace(plain, "amqp:", "amqps:", 1)
	for want, e := range map[string]bridge.Endpoint{
		"certificate signed by unknown authority": {URL: url, CAFile: client.Cert},
		"no answer in AMQP":                       {URL: url, CAFile: server.Cert},
		"whether it needs amqps://":               {URL: plain},
	} {
		if got := dialOnce(t, e); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	q.publish(sourceMessages(1, 2, 0)...)
	n := q.node()
	n.options.Endpoint = bridge.Endpoint{URL: url, CAFile: server.Cert, CertFile: client.Cert, KeyFile: client.Key}
	n.start().expectUpTo(2)
	n.stop()

	// The broker has no guest, so only the certificate can be this login.
	n.options.Endpoint.URL = "amqps://" + listener + "/" + q.host.Name
	_, err = q.host.Server.Eval(fmt.Sprintf(`rabbit_registry:register(auth_mechanism, <<"EXTERNAL">>, rabbit_auth_mechanism_ssl),
		application:set_env(rabbit, auth_mechanisms, ['PLAIN', 'EXTERNAL']),
		application:set_env(rabbit, ssl_options, [{verify, verify_peer}]),
		rabbit_auth_backend_internal:add_user(<<"CN=%s">>, <<"unused">>, <<"test">>)`, testcert.Name))
	q.must(err)
	t.Cleanup(func() {
		_, err := q.host.Server.Eval(fmt.Sprintf(`rabbit_auth_backend_internal:delete_user(<<"CN=%s">>, <<"test">>)`, testcert.Name))
		q.must(err)
	})
	q.host.Permit("CN="+testcert.Name, "^$", "^$", "^orders$")
	q.publish(sourceMessages(3, 4, 0)...)
	n.start().expectUpTo(4)
}

func TestASilentBrokerHoldsUpNoDialAndNoClose(t *testing.T) {
	t.Parallel()
	host := rabbittest.VirtualHost(t)
	link := proxy.Start(t, host.Server.Address())
	a, err := parseAddress("from", bridge.Endpoint{URL: strings.Replace(host.URL, host.Server.Address(), link.Addr(), 1)})
	if err != nil {
		t.Fatal(err)
	}
	c, err := a.dial(wait.Context(t), "test")
	if err != nil {
		t.Fatal(err)
	}
	link.Blackhole()
	c.close(t.Context())

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error)
	go func() {
		_, err := a.dial(ctx, "test")
		failed <- err
	}()
	wait.Until(t, "it dials", func() bool { return link.Connections() == 2 })
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) {
		t.Errorf("the dial ends with %v", err)
	}
}
