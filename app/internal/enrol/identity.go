package enrol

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

// identity is a hub's own keys, as they are stored. Nodes pin the server's
// key. The authority is for the operator's clients, which cannot pin.
type identity struct {
	ServerKey    []byte `json:"server_key"`
	AuthorityKey []byte `json:"authority_key"`
	Authority    []byte `json:"authority"`
	// Operator is the password of OperatorUser.
	Operator string `json:"operator"`
}

// timeless is a certificate that holds whatever a clock says.
func timeless(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
}

func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, der, err
}

func newIdentity() (id identity, err error) {
	id.Operator = rand.Text()
	if _, id.ServerKey, err = newKey(); err != nil {
		return id, err
	}
	var key *ecdsa.PrivateKey
	if key, id.AuthorityKey, err = newKey(); err != nil {
		return id, err
	}
	authority := timeless("edgepost hub authority")
	authority.IsCA, authority.BasicConstraintsValid, authority.KeyUsage = true, true, x509.KeyUsageCertSign
	id.Authority, err = x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	return id, err
}

func (id identity) authorityPEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.Authority}))
}

// certificate signs the server's key for the hosts of the moment.
func (id identity) certificate(hosts []string) (cert tls.Certificate, err error) {
	authority, err := x509.ParseCertificate(id.Authority)
	if err != nil {
		return cert, err
	}
	signer, err := x509.ParseECPrivateKey(id.AuthorityKey)
	if err != nil {
		return cert, err
	}
	key, err := x509.ParseECPrivateKey(id.ServerKey)
	if err != nil {
		return cert, err
	}
	leaf := timeless("edgepost hub")
	leaf.KeyUsage, leaf.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), signer)
	if err != nil {
		return cert, err
	}
	cert = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	cert.Leaf, err = x509.ParseCertificate(der)
	return cert, err
}
