package httpapi

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
)

func TestAReloadServesTheNewCertificateAndKeepsTheOldAfterABadPair(t *testing.T) {
	t.Parallel()
	r, pair := newRig(t, "bolt"), testcert.New(t)
	r.opts.CertFile, r.opts.KeyFile = pair.Cert, pair.Key
	firstKey, err := os.ReadFile(pair.Key)
	must(t, err)
	r.start()

	// The client trusts only the certificate that is in the file.
	wantServed := func(served bool) {
		t.Helper()
		c, err := client.New(client.Options{Addr: r.server.Addr(), CAFile: pair.Cert})
		must(t, err)
		defer c.Close()
		if _, err := c.Status(t.Context()); (err == nil) != served {
			t.Errorf("a client that trusts the file's certificate got %v", err)
		}
	}
	pair.Replace(t, time.Now().Add(time.Hour))
	wantServed(false)
	must(t, r.server.ReloadCertificate())
	wantServed(true)

	must(t, os.WriteFile(pair.Key, firstKey, 0o600))
	if err := r.server.ReloadCertificate(); err == nil || !strings.Contains(err.Error(), pair.Key) {
		t.Errorf("a key of another certificate gave %v", err)
	}
	wantServed(true)
}

func TestWithoutTLSThereIsNothingToReload(t *testing.T) {
	t.Parallel()
	must(t, newRig(t, "bolt").start().server.ReloadCertificate())
}
