package jetstream_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

var upStream = []jetstream.StreamConfig{{Name: "UP", Subjects: []string{"up.>"}, AllowBatchPublish: true}}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func certificate(t *testing.T) (cert, key string) {
	pair := testcert.New(t)
	return pair.Cert, pair.Key
}

// operator returns the config of a server that trusts JWTs, and a creds file.
func operator(t *testing.T) (config, credsFile string) {
	return operatorWith(t, func(l *jwt.OperatorLimits) { l.DiskStorage, l.MemoryStorage = -1, -1 })
}

func operatorWith(t *testing.T, limit func(*jwt.OperatorLimits)) (config, credsFile string) {
	op, system, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	systemID, accountID := must(system.PublicKey()), must(account.PublicKey())
	claims := jwt.NewAccountClaims(accountID)
	limit(&claims.Limits)
	config = fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%s: %q, %s: %q}",
		must(jwt.NewOperatorClaims(must(op.PublicKey())).Encode(op)), systemID,
		systemID, must(jwt.NewAccountClaims(systemID).Encode(op)), accountID, must(claims.Encode(op)))
	token := must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account))
	return config, writeFile(t, must(jwt.FormatUserConfig(token, must(user.Seed()))))
}

func TestEachKindOfCredentialLetsInAndAWrongOneSaysSo(t *testing.T) {
	t.Parallel()
	type options = jetstream.Options
	cert, key := certificate(t)
	otherCert, otherKey := certificate(t)
	user := must(nkeys.CreateUser())
	trusting, creds := operator(t)
	_, otherCreds := operator(t)
	roots := x509.NewCertPool()
	roots.AddCert(must(tls.LoadX509KeyPair(cert, key)).Leaf)
	serverTLS := fmt.Sprintf("tls {cert_file: %q, key_file: %q, timeout: 30", cert, key)
	const refused = "Authorization Violation"

	for name, c := range map[string]struct {
		config, inURL string
		right, wrong  options
		cause         string
	}{
		"token":           {"authorization {token: t}", "", options{Token: "t"}, options{Token: "x"}, refused},
		"token in URL":    {"authorization {token: t}", "t@", options{}, options{}, refused},
		"password":        {"authorization {user: u, password: p}", "", options{User: "u", Password: "p"}, options{User: "u"}, refused},
		"password in URL": {`authorization {user: u, password: "p,/"}`, "u:p%2C%2F@", options{}, options{}, refused},
		"nkey": {
			"authorization {users: [{nkey: " + must(user.PublicKey()) + "}]}", "",
			options{NKeyFile: writeFile(t, must(user.Seed()))}, options{NKeyFile: otherCreds}, refused,
		},
		"creds":      {trusting, "", options{CredsFile: creds}, options{CredsFile: otherCreds}, refused},
		"TLS":        {serverTLS + "}", "", options{CAFile: cert}, options{CAFile: otherCert}, "certificate"},
		"TLS config": {serverTLS + "}", "", options{TLS: &tls.Config{RootCAs: roots}}, options{}, "certificate"},
		"mutual TLS": {
			serverTLS + fmt.Sprintf(", ca_file: %q, verify: true}", otherCert), "",
			options{CAFile: cert, CertFile: otherCert, KeyFile: otherKey}, options{CAFile: cert}, "tls",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := natstest.Start(t, natstest.Options{Config: c.config}).URL()
			c.right.Streams = upStream
			roundTrip(t, connect(t, strings.Replace(url, "//", "//"+c.inURL, 1), c.right))
			waitForState(t, dial(t, url, c.wrong), c.cause)
		})
	}
}

func TestItWorksOverWebSocket(t *testing.T) {
	t.Parallel()
	cert, key := certificate(t)
	for config, opts := range map[string]jetstream.Options{
		"no_tls: true": {},
		fmt.Sprintf("tls {cert_file: %q, key_file: %q}", cert, key): {CAFile: cert},
	} {
		srv := natstest.Start(t, natstest.Options{Config: `websocket {listen: "127.0.0.1:-1", ` + config + "}"})
		opts.Streams = upStream
		roundTrip(t, connect(t, srv.NATS().WebsocketURL(), opts))
	}
}

func TestADenialThatFailsNoCallIsLogged(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t, natstest.Options{Config: `no_auth_user: u
		authorization {users: [{user: u, password: p, permissions: {publish: {deny: [reports, "$JS.ACK.>"]}, subscribe: {deny: [calls, "_edgepost.pack-call"]}}}]}`})
	log := &testlog.Buffer{}
	link := dial(t, srv.URL(), jetstream.Options{
		Streams: []jetstream.StreamConfig{{Name: "JOBS", Subjects: []string{"jobs"}, Retention: natsjs.WorkQueuePolicy}},
		Logger:  slog.New(slog.NewTextHandler(log, nil)),
	})
	s := up(t, link)
	wait.Run(t, func(ctx context.Context) error { return link.Unpack(ctx, jetstream.UnpackOptions{}) })
	check(t, s.(transport.Signaler).Listen(t.Context(), []string{"calls"}, func(transport.Message) {}))
	for range 3 {
		check(t, s.(transport.Signaler).Signal(within(t), transport.Message{Subject: "reports"}))
	}
	send(t, s, numbered("jobs", 1, 3))
	read(t, s, transport.Query{Name: "r", Filter: "jobs"}).expect(numbered("jobs", 1, 3))
	for _, subject := range []string{"$JS.ACK.>", "_edgepost.pack-call", "calls", "reports"} {
		eventually(t, "the log names "+subject+" once", func() bool { return strings.Count(log.String(), "subject="+subject+"\n") == 1 })
	}
}
