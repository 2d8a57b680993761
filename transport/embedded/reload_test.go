package embedded_test

import (
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/edgepost/edgepost/internal/testkit/testlog"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
)

func TestAReloadTakesANewLoginAndRefusesWhatNeedsAStart(t *testing.T) {
	t.Parallel()
	opts := embedded.Options{Listen: "127.0.0.1:0", ConfigFile: configFile(t, "authorization {token: old}")}
	s := start(t, t.TempDir(), opts)
	reload := func(text string) error {
		check(t, os.WriteFile(opts.ConfigFile, []byte(text), 0o600))
		return s.Reload(opts)
	}
	putEventually(t, s, "a")
	err := reload("server_name: other\nauthorization {token: old}")
	if !errors.Is(err, store.ErrInvalid) || !strings.Contains(err.Error(), "ServerName") {
		t.Errorf("a new name gave %v", err)
	}
	check(t, reload("authorization {token: new}"))
	putEventually(t, s, "a")
	putEventually(t, s, "b") // for which the stream has to be widened
	if conn, err := nats.Connect(s.URL(), nats.Token("old")); err == nil {
		conn.Close()
		t.Error("the old token still works")
	}
	if err := reload("authorization {users: [{user: other, password: p}]}"); err == nil || !strings.Contains(err.Error(), "refuses this process") {
		t.Errorf("a file that locks the link out gave %v", err)
	}
}

func TestAReloadOfLogSettingsKeepsTheLogger(t *testing.T) {
	t.Parallel()
	var log testlog.Buffer
	opts := embedded.Options{ConfigFile: configFile(t, "logtime: true"), Logger: slog.New(slog.NewTextHandler(&log, nil))}
	s := start(t, t.TempDir(), opts)
	check(t, os.WriteFile(opts.ConfigFile, []byte("logtime: false"), 0o600))
	check(t, s.Reload(opts))
	s.NATS().Warnf("still heard")
	if log.Count("still heard") != 1 {
		t.Errorf("the server's warning is not in the log: %s", log.String())
	}
}

func TestTheLinkGoesByAReloadedMaxPayload(t *testing.T) {
	t.Parallel()
	opts := embedded.Options{ConfigFile: configFile(t, "max_payload: 900")}
	s := start(t, t.TempDir(), opts)
	if _, err := put(within(t), s, "a"); !errors.Is(err, transport.ErrRejected) {
		t.Fatalf("a message over the limit gave %v", err)
	}
	check(t, os.WriteFile(opts.ConfigFile, []byte("max_payload: 2000"), 0o600))
	check(t, s.Reload(opts))
	putEventually(t, s, "a")
}
