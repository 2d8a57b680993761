package daemon

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/edgepost/edgepost/internal/subject"
)

func TestAnyHostNameBecomesANodeName(t *testing.T) {
	t.Parallel()
	if got := safeName("Till 7.shop.example"); got != "till-7-shop-example" {
		t.Errorf("got %s", got)
	}
	for _, host := range []string{"", "ALL", "収銀機", strings.Repeat("x", 200)} {
		if got := safeName(host); subject.CheckName(got) != nil || got == "all" {
			t.Errorf("%q became %q", host, got)
		}
	}
}

func TestADefaultPortThatIsTakenGivesWayToAFreeOne(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	b := process{log: slog.New(slog.DiscardHandler)}
	if got := b.orFreePort(taken.Addr().String(), "HTTP"); got != "127.0.0.1:0" {
		t.Errorf("got %s", got)
	}
}

func TestAPortBeyondLoopbackNeedsAuthenticationAndTLS(t *testing.T) {
	t.Parallel()
	const token, user = "authorization { token: t }\n", "authorization { users: [{user: u, password: p}] }\n"
	for _, c := range []struct {
		config, listen string
		waived         bool
		want           string
	}{
		{"", "127.0.0.1:0", false, "<nil>"},
		{"", ":0", true, "no authentication"},
		{"port: 4222", "", true, "no authentication"},
		{token, "0.0.0.0:4222", false, "--nats-no-tls"},
		{token, "0.0.0.0:4222", true, "<nil>"},
		{user + "no_auth_user: u", "0.0.0.0:4222", true, "no authentication"},
		{"leafnodes { port: 7422 }", "127.0.0.1:0", true, "for leaf nodes"},
		{token + "cluster { port: 6222 }", "127.0.0.1:0", true, "for its cluster"},
		{"http: 0.0.0.0:8222", "127.0.0.1:0", true, "monitoring"},
		{"http_port: 8222", "127.0.0.1:0", false, "<nil>"},
	} {
		path := filepath.Join(t.TempDir(), "nats.conf")
		if err := os.WriteFile(path, []byte("server_name: s\n"+c.config), 0o600); err != nil {
			t.Fatal(err)
		}
		opts, err := server.ProcessConfigFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(checkExposure(opts, c.listen, c.waived)); !strings.Contains(got, c.want) {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}
