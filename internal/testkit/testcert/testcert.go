// Package testcert makes TLS certificates for tests.
package testcert

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Name is the common name of every certificate.
const Name = "tester"

// Pair names the files of a certificate for 127.0.0.1 that is its own
// authority, and of its key.
type Pair struct{ Cert, Key string }

// New returns a pair that holds for a year.
func New(t testing.TB) Pair {
	dir := t.TempDir()
	p := Pair{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	p.Replace(t, time.Now().AddDate(1, 0, 0))
	return p
}

// Replace writes a new key into the pair's files, and a certificate that holds
// for the 400 days before it expires.
func (p Pair) Replace(t testing.TB, expires time.Time) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	public, private, err := ed25519.GenerateKey(nil)
	must(err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: Name},
		NotBefore: expires.AddDate(0, 0, -400), NotAfter: expires,
		IPAddresses: []net.IP{{127, 0, 0, 1}}, IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(err)
	must(os.WriteFile(p.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	must(os.WriteFile(p.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}
