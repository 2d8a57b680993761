package kafka_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
)

const loginPassword = "p@ss/w:rd,77?"

// loginRig has the record "a" in a cluster whose user ann may log in by one mechanism.
// Like a real broker, it refuses the others by name.
func loginRig(t *testing.T, mechanism string, secure bool) *sourceRig {
	opts := []kfake.Opt{kfake.EnableSASL(), kfake.Superuser(mechanism, "ann", loginPassword), kfake.Superuser("SCRAM-SHA-256", "test", "test")}
	access := []kgo.Opt{kgo.SASL(scram.Auth{User: "test", Pass: "test"}.AsSha256Mechanism())}
	scheme, ca := "kafka", ""
	if secure {
		pair := testcert.New(t)
		config := loginTLS(t, pair, pair)
		config.ClientAuth = tls.NoClientCert
		opts, access, scheme, ca = append(opts, kfake.TLS(config)), append(access, kgo.DialTLSConfig(config)), "kafkas", pair.Cert
	}
	cluster := kafkatest.Fake(t, opts...)
	cluster.Access(t, access...)
	r := newSourceRig(t, cluster, 1)
	r.write(0, "a")
	cluster.Fake.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.Fake.KeepControl()
		handshake, _ := req.(*kmsg.SASLHandshakeRequest)
		refusal := &kmsg.SASLHandshakeResponse{Version: handshake.Version, ErrorCode: kerr.UnsupportedSaslMechanism.Code, SupportedMechanisms: []string{mechanism}}
		return refusal, nil, handshake.Mechanism != mechanism
	})
	r.opts.Endpoint = bridge.Endpoint{CAFile: ca, URL: scheme + "://" + url.UserPassword("ann", loginPassword).String() + "@" + cluster.URL()[len("kafka://"):]}
	t.Cleanup(func() {
		if r.log.Count("rd,77")+r.log.Count("77%3F") > 0 {
			t.Errorf("the password shows in the log:\n%s", r.log.String())
		}
	})
	return r
}

// loginTLS shows own, and trusts only peer.
func loginTLS(t *testing.T, own, peer testcert.Pair) *tls.Config {
	cert, err := tls.LoadX509KeyPair(own.Cert, own.Key)
	pem, pemErr := os.ReadFile(peer.Cert)
	trusted := x509.NewCertPool()
	if err != nil || pemErr != nil || !trusted.AppendCertsFromPEM(pem) {
		t.Fatal(err, pemErr)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS12}
}

func TestALoginTakesTheMechanismThatTheURLOrElseTheBrokerNames(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mechanism, query string
		secure           bool
	}{
		"Scram512":      {mechanism: "SCRAM-SHA-512"},
		"Scram256":      {mechanism: "SCRAM-SHA-256"},
		"NamedScram256": {mechanism: "SCRAM-SHA-256", query: "?sasl=scram-sha-256", secure: true},
		"PlainOverTLS":  {mechanism: "PLAIN", secure: true},
		"NamedPlain":    {mechanism: "PLAIN", query: "?sasl=PLAIN"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := loginRig(t, c.mechanism, c.secure)
			r.opts.Endpoint.URL += c.query
			r.start()
			r.expect("a")
		})
	}
}

func TestNoPasswordGoesOutInTheClearUnlessTheURLAsks(t *testing.T) {
	t.Parallel()
	r := loginRig(t, "PLAIN", false)
	r.start()
	r.awaitStall("takes no login by SCRAM-SHA-512 or SCRAM-SHA-256")
}

func TestAPasswordFileIsMendedWithNoRestart(t *testing.T) {
	t.Parallel()
	r := loginRig(t, "SCRAM-SHA-512", false)
	file := filepath.Join(t.TempDir(), "password")
	r.opts.Endpoint.PasswordFile = file
	r.start()
	r.awaitStall("read the password file")
	r.must(os.WriteFile(file, []byte("wrong\n"), 0o600))
	r.awaitStall("during the login: check the user and the password")
	r.must(os.WriteFile(file, []byte(loginPassword+"\n"), 0o600))
	r.expect("a")
	r.awaitNoStall()
}

func TestARefusedLoginIsNamedWithoutTheBrokersWords(t *testing.T) {
	t.Parallel()
	r := loginRig(t, "PLAIN", true)
	r.cluster.Fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.cluster.Fake.KeepControl()
		words := "wrong password " + loginPassword
		return &kmsg.SASLAuthenticateResponse{Version: req.GetVersion(), ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: &words}, nil, true
	})
	r.start()
	r.awaitStall("refused the login")
}

func TestAMissingLoginIsNamed(t *testing.T) {
	t.Parallel()
	r := loginRig(t, "PLAIN", false)
	r.opts.Endpoint.URL = r.cluster.URL()
	r.start()
	r.awaitStall("put a login in the URL")
}

func TestTLSVerifiesBothSidesAndNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	server, own := testcert.New(t), testcert.New(t)
	cluster := kafkatest.Fake(t, kfake.NumBrokers(1), kfake.TLS(loginTLS(t, server, own)))
	cluster.Access(t, kgo.DialTLSConfig(loginTLS(t, own, server)))
	r := newSourceRig(t, cluster, 1)
	r.write(0, "a")
	secure := "kafkas://" + cluster.Brokers[0]
	for words, endpoint := range map[string]bridge.Endpoint{
		"start the URL with kafkas://": {URL: cluster.URL()},
		"failed to verify certificate": {URL: secure, CAFile: own.Cert, CertFile: own.Cert, KeyFile: own.Key},
		"certificate required":         {URL: secure, CAFile: server.Cert},
		"CA file":                      {URL: secure, CAFile: server.Cert + ".missing"},
	} {
		r.opts.Endpoint = endpoint
		r.start()
		r.awaitStall(words)
		r.expect()
		r.stop()
	}
	r.opts.Endpoint = bridge.Endpoint{URL: secure, CAFile: server.Cert, CertFile: own.Cert, KeyFile: own.Key}
	r.start()
	r.expect("a")
}
