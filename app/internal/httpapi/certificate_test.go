package httpapi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/internal/testcert"
)

// writeCertificate gives the rig a new self-signed pair, in the same two files.
func (r *rig) writeCertificate(expires time.Time) {
	r.opts.CertFile, r.opts.KeyFile = filepath.Join(r.dir, "cert"), filepath.Join(r.dir, "key")
	testcert.Pair{Cert: r.opts.CertFile, Key: r.opts.KeyFile}.Replace(r.t, expires)
}

func TestAReloadServesTheNewCertificateAndKeepsTheOldAfterABadPair(t *testing.T) {
	t.Parallel()
	r := newRig(t, "bolt")
	first := time.Now().Add(time.Hour).Truncate(time.Second)
	second := first.Add(time.Hour)
	r.writeCertificate(first)
	firstKey, err := os.ReadFile(r.opts.KeyFile)
	must(t, err)
	r.start()

	// The client trusts only the certificate that is in the file.
	wantServed := func(served bool, expires time.Time) {
		t.Helper()
		c, err := client.New(client.Options{Addr: r.server.Addr(), CAFile: r.opts.CertFile})
		must(t, err)
		defer c.Close()
		if _, err := c.Status(t.Context()); (err == nil) != served {
			t.Errorf("a client that trusts the file's certificate got %v", err)
		}
		if got := r.server.CertificateExpiry(); !got.Equal(expires) {
			t.Errorf("the certificate expires at %v, want %v", got, expires)
		}
	}
	r.writeCertificate(second)
	wantServed(false, first)
	must(t, r.server.ReloadCertificate())
	wantServed(true, second)

	must(t, os.WriteFile(r.opts.KeyFile, firstKey, 0o600))
	if err := r.server.ReloadCertificate(); err == nil || !strings.Contains(err.Error(), r.opts.KeyFile) {
		t.Errorf("a key of another certificate gave %v", err)
	}
	wantServed(true, second)
}

func TestWithoutTLSThereIsNothingToReloadOrExpire(t *testing.T) {
	t.Parallel()
	s := newRig(t, "bolt").start().server
	if err, expires := s.ReloadCertificate(), s.CertificateExpiry(); err != nil || !expires.IsZero() {
		t.Errorf("got %v and %v", err, expires)
	}
}
