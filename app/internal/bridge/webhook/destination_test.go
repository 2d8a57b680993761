package webhook

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
)

func TestThePasswordFileIsReadForEachBatch(t *testing.T) {
	t.Parallel()
	r, file := receive(t, nil), filepath.Join(t.TempDir(), "password")
	d := open(t, Options{Endpoint: bridge.Endpoint{URL: strings.Replace(r.server.URL, "//", "//plant:inURL@", 1), PasswordFile: file}})
	wantError(t, deliver(t, d, sample), "read the password file")
	for _, password := range []string{"first", "sec/ond"} {
		must(t, os.WriteFile(file, []byte(password+"\n"), 0o600))
		must(t, deliver(t, d, sample))
		if got := r.last().header.Get("Authorization"); got != "Basic "+base64.StdEncoding.EncodeToString([]byte("plant:"+password)) {
			t.Errorf("the password %s gave %q", password, got)
		}
	}
}

func TestWithoutAUserThePasswordFileHoldsTheSecret(t *testing.T) {
	t.Parallel()
	r, file := receive(t, nil), filepath.Join(t.TempDir(), "secret")
	d := open(t, Options{Endpoint: bridge.Endpoint{URL: r.server.URL, PasswordFile: file}})
	for _, malformed := range []string{"", "a password"} {
		must(t, os.WriteFile(file, []byte(malformed), 0o600))
		wantError(t, deliver(t, d, sample), "holds the signing secret: it must be whsec_")
	}
	must(t, os.WriteFile(file, []byte(secret+"\n"), 0o600))
	must(t, deliver(t, d, sample))
	must(t, r.last().verify(secret))
}

func TestHTTPSChecksTheServerAndShowsTheClientsCertificate(t *testing.T) {
	t.Parallel()
	server, client, r := testcert.New(t), testcert.New(t), newReceiver(t, nil)
	secure, err := bridge.Endpoint{CAFile: client.Cert, CertFile: server.Cert, KeyFile: server.Key}.TLS("")
	must(t, err)
	secure.ClientCAs, secure.ClientAuth = secure.RootCAs, tls.RequireAndVerifyClientCert
	r.server.TLS, r.server.Config.ErrorLog = secure, log.New(io.Discard, "", 0)
	r.server.StartTLS()

	e := r.endpoint()
	wantError(t, open(t, Options{Endpoint: e}).Connect(t.Context()), "certificate")
	own := testcert.New(t)
	e.CAFile, e.CertFile, e.KeyFile = server.Cert, own.Cert, own.Key
	d := open(t, Options{Endpoint: e})
	wantError(t, deliver(t, d, sample), "no answer from")
	must(t, os.Rename(client.Cert, own.Cert))
	must(t, os.Rename(client.Key, own.Key))
	must(t, deliver(t, d, sample))
}

func TestAHostBehindAProxyIsReachedThroughItAlone(t *testing.T) {
	t.Parallel()
	host, through := proxy.Start(t, receive(t, nil).server.URL), receive(t, nil)
	d := open(t, Options{Endpoint: bridge.Endpoint{URL: host.URL() + "/in"}})
	d.proxy = func(*http.Request) (*url.URL, error) { return url.Parse(through.server.URL) }
	must(t, deliver(t, d, sample))
	if got := through.last().uri; got != host.URL()+"/in" || host.Connections() > 0 {
		t.Fatalf("the proxy was asked for %s, and the host had %d connections", got, host.Connections())
	}
}

func TestAnIdleConnectionThatDiesUnderARequestIsNoOutage(t *testing.T) {
	t.Parallel()
	link := proxy.Start(t, receive(t, nil).server.URL)
	d := open(t, Options{Endpoint: bridge.Endpoint{URL: link.URL()}})
	must(t, deliver(t, d, sample))
	link.CutAfter(1)
	must(t, deliver(t, d, sample))
}

func TestARequestHasHalfOfItsBatchsTime(t *testing.T) {
	t.Parallel()
	link := proxy.Start(t, receive(t, nil).server.URL)
	link.Blackhole()
	d := open(t, Options{Endpoint: bridge.Endpoint{URL: link.URL()}})
	must(t, d.Connect(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), BatchTimeout(time.Second))
	defer cancel()
	err := d.Deliver(ctx, []inbox.Message{sample})
	wantError(t, err, "within the timeout of")
	if strings.HasSuffix(err.Error(), " 2s") {
		t.Fatalf("the request had all of the batch's time: %v", err)
	}
}
