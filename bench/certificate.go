package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// certificate names the files with which a peer serves TLS.
type certificate struct{ authority, cert, key string }

// newCertificate makes one like a hub's own, so that a handshake weighs the
// same: a P-256 key, signed by an authority that the client already has.
func newCertificate(t *trial) certificate {
	save := func(kind string, der []byte, err error) string {
		t.check(err)
		return t.file(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	draft := func(name string) (*x509.Certificate, *ecdsa.PrivateKey) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		t.check(err)
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(1, 0, 0)}, key
	}
	authority, signer := draft("edgepost hub authority")
	authority.IsCA, authority.BasicConstraintsValid, authority.KeyUsage = true, true, x509.KeyUsageCertSign
	server, key := draft("edgepost hub")
	server.KeyUsage, server.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	server.IPAddresses = []net.IP{{127, 0, 0, 1}}

	var c certificate
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, signer.Public(), signer)
	c.authority = save("CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, server, authority, key.Public(), signer)
	c.cert = save("CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	c.key = save("PRIVATE KEY", der, err)
	return c
}

func (c certificate) serving(t *trial) *tls.Config {
	pair, err := tls.LoadX509KeyPair(c.cert, c.key)
	t.check(err)
	return &tls.Config{Certificates: []tls.Certificate{pair}}
}
