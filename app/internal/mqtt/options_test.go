package mqtt

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/testcert"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func TestBadOptionsAreRefusedWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	all := []string{"#"}
	for _, c := range []struct {
		opts Options
		want string
	}{
		{Options{}, "no topic"},
		{Options{Topics: []string{""}}, "empty"},
		{Options{Topics: []string{"a/#/b"}}, "must come last"},
		{Options{Topics: []string{"a+"}}, "whole level"},
		{Options{Topics: all, Prefix: "a.*"}, "prefix"},
		{Options{Topics: all, Prefix: "_edgepost.a"}, "reserved"},
		{Options{Topics: all, Broker: "http://u:hunter2@localhost"}, "mqtt://HOST"},
		{Options{Topics: all, Broker: "mqtt://u:hunter2/x@localhost"}, "mqtt://HOST"},
		{Options{Topics: all, Broker: "mqtt://u:1#hunter2@localhost"}, "mqtt://HOST"},
		{Options{Topics: all, Broker: "mqtt://localhost:70000"}, "mqtt://HOST"},
		{Options{Topics: all, Broker: "mqtt://u:hunter2@broker.invalid"}, "no TLS"},
		{Options{Topics: all, Password: "hunter2"}, "user name"},
		{Options{Topics: all, CAFile: "ca.pem"}, "mqtts://"},
		{Options{Topics: all, Broker: "mqtts://localhost", CAFile: "missing.pem"}, "missing.pem"},
		{Options{Topics: all, Broker: "mqtts://localhost", CertFile: "cert.pem"}, "key file"},
	} {
		_, err := New[struct{}](nil, nil, c.opts)
		if !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v, want %q", c.opts, err, c.want)
		}
	}
}

func TestCredentialsAndMutualTLSWorkAndNoSecretShows(t *testing.T) {
	testprog.Path(t, "mosquitto_passwd")
	onBothEngines(t, outbox.Config{}, func(s *site) {
		pair := testcert.New(s.T)
		cert, key := pair.Cert, pair.Key
		passwords := filepath.Join(s.broker.dir, "passwords")
		check(exec.Command("mosquitto_passwd", "-c", "-b", passwords, "edge", "hunter2").Run())
		secure := newMosquitto(s.T).address
		_, port, _ := net.SplitHostPort(secure)
		s.broker.start("password_file "+passwords, "listener "+port+" 127.0.0.1",
			"cafile "+cert, "certfile "+cert, "keyfile "+key, "require_certificate true")

		var shown string
		refused := func(cause string) {
			s.run()
			s.untilError(cause)
			shown += fmt.Sprint(s.bridge.Status())
			s.stop()
		}
		s.opts.Broker = "mqtts://edge:hunter2-wrong@" + secure
		refused("certificate")
		s.opts.CAFile, s.opts.CertFile, s.opts.KeyFile = cert, cert, key
		refused("Not authorized")
		s.opts.Password = "hunter2"
		s.start()
		s.broker.publish("a", 1, false, "safe")
		s.expect("safe")
		s.stop()
		shown += s.logs.String()
		if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "subscribed") {
			s.Errorf("the status and logs are %s", shown)
		}
	})
}

func TestAReloadTakesNewCertificatesAndKeepsTheOldOnesIfTheFilesAreBad(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		pair := testcert.New(s.T)
		cert, key := pair.Cert, pair.Key
		secure := testprog.Address(s.T)
		_, port, _ := net.SplitHostPort(secure)
		config := []string{"listener " + port + " 127.0.0.1", "cafile " + cert, "certfile " + cert, "keyfile " + key, "require_certificate true"}
		s.opts.Broker, s.opts.CAFile, s.opts.CertFile, s.opts.KeyFile = "mqtts://"+secure, cert, cert, key
		s.run()

		pair.Replace(s.T, time.Now().AddDate(1, 0, 0))
		s.broker.start(config...)
		s.untilError("certificate")
		check(s.bridge.Reload())
		s.untilUp()

		good := must(os.ReadFile(key))
		check(os.WriteFile(key, []byte("half written"), 0o600))
		if err := s.bridge.Reload(); err == nil || !strings.Contains(err.Error(), cert) {
			s.Errorf("a bad key gave %v", err)
		}
		check(os.WriteFile(key, good, 0o600))
		s.broker.stop()
		s.untilError("refused")
		s.broker.start(config...)
		s.untilUp()
	})
}
