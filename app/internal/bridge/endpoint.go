package bridge

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/edgepost/edgepost/app/internal/textfile"
)

// Endpoint says where another system is, and how to log in there. Its files are read
// for each connection, so one that is missing is an outage, and a new one needs no restart.
type Endpoint struct {
	// URL may hold secrets.
	URL                                     string
	PasswordFile, CAFile, CertFile, KeyFile string
}

// maxPasswordFile stops a wrong file from being read into memory.
const maxPasswordFile = 64 << 10

// Password returns what the password file holds, or inURL if there is no such file.
func (e Endpoint) Password(inURL string) (string, error) {
	if e.PasswordFile == "" {
		return inURL, nil
	}
	text, err := textfile.ReadFile(e.PasswordFile, maxPasswordFile)
	if err != nil {
		return "", fmt.Errorf("read the password file: %w", err)
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

// HasCertificates reports whether any file for TLS is set.
func (e Endpoint) HasCertificates() bool { return e.CAFile+e.CertFile+e.KeyFile != "" }

// TLS returns settings that verify host, with the endpoint's certificates.
func (e Endpoint) TLS(host string) (*tls.Config, error) {
	cfg := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if e.CAFile != "" {
		pem, err := os.ReadFile(e.CAFile)
		if err != nil {
			return nil, fmt.Errorf("CA file: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("CA file %s holds no PEM certificate", e.CAFile)
		}
	}
	if e.CertFile != "" {
		cert, err := tls.LoadX509KeyPair(e.CertFile, e.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("client certificate %s: %w", e.CertFile, err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

// SettingError is what a system's New returns for a malformed setting, which stops
// the start. New itself opens no file and no connection.
type SettingError struct {
	// Key is the setting's name in its table, such as "to" or "sql".
	Key string
	Err error
}

func (e *SettingError) Error() string { return e.Key + ": " + e.Err.Error() }

func (e *SettingError) Unwrap() error { return e.Err }

// Malformed returns a [SettingError].
func Malformed(key, format string, args ...any) error {
	return &SettingError{Key: key, Err: fmt.Errorf(format, args...)}
}
