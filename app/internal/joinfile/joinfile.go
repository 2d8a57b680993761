// Package joinfile is what a hub and an enrolled node agree on: the join file,
// and the subjects that the node may use. It must not link a NATS server, so
// that a Go program which joins a fleet need not.
package joinfile

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/edgepost/edgepost/app/internal/textfile"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

// Format is the version of the files that this build writes.
const Format = 1

// maxSize is far above that of any join file.
const maxSize = 1 << 20

// File is all that a node needs to join a fleet. It is a secret.
type File struct {
	Format   int       `json:"edgepost_join"`
	Node     string    `json:"node"`
	URLs     []string  `json:"urls"`
	Enrolled time.Time `json:"enrolled"`
	Routes   int       `json:"routes"`
	Layout

	// One way to log in.
	User     string `json:"user,omitempty"`
	Password string `json:"password,omitempty"`
	Creds    string `json:"creds,omitempty"`
	NKey     string `json:"nkey,omitempty"`

	// Pin is the SHA-256 of the hub's public key. A server that has that key
	// is trusted whatever its certificate says.
	Pin string `json:"pin,omitempty"`
	// Authorities also trusts a certificate for the hub's name from CA, or if
	// that is empty from the system's authorities.
	Authorities bool   `json:"authorities,omitempty"`
	CA          string `json:"ca,omitempty"`

	// Floor is where the down stream ended at the enrolment.
	Floor Floor `json:"floor"`
}

// Floor is a position in the down stream.
type Floor struct {
	Created time.Time `json:"created"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time,omitzero"`
}

// Read reads the file at path, also as saved on Windows. The caller names it in
// errors.
func Read(path string) (File, error) {
	text, err := textfile.ReadFile(path, maxSize)
	if unopened, ok := errors.AsType[*fs.PathError](err); ok {
		return File{}, unopened.Err
	} else if err != nil {
		return File{}, fmt.Errorf("%w: it is not a whole join file: %w", store.ErrInvalid, err)
	}
	// Mail and terminals break long lines, and JSON needs no line breaks.
	text = bytes.ReplaceAll(text, []byte("\n"), nil)
	return Parse(text)
}

// Parse reads a join file's text. Its errors never quote it.
func Parse(text []byte) (File, error) {
	var j File
	values := json.NewDecoder(bytes.NewReader(text))
	err := values.Decode(&j)
	switch {
	case j.Format > Format:
		return j, fmt.Errorf("%w: a later release of edgepost wrote it", store.ErrNewerFormat)
	case err != nil || j.Format != Format:
		return j, fmt.Errorf("%w: it is not a whole join file, as fleet enroll writes them", store.ErrInvalid)
	}
	// Other text may follow, such as the signature of a mail.
	if next := (File{}); values.Decode(&next) == nil && next.Format != 0 {
		return j, fmt.Errorf("%w: it holds more than one join file; keep only the latest for this node", store.ErrInvalid)
	}
	if err := j.Check(); err != nil {
		return j, fmt.Errorf("%w: %w", store.ErrInvalid, err)
	}
	return j, nil
}

// Check says why no node could join with j.
func (j File) Check() error {
	if err := errors.Join(CheckEnrolment(j.Node, j.Routes), CheckURLs(j.URLs)); err != nil {
		return err
	}
	if subject.Check(j.Up) != nil || subject.Check(j.Down) != nil || subject.CheckName(j.UpStream) != nil || subject.CheckName(j.DownStream) != nil {
		return errors.New("its prefixes and streams are missing or malformed")
	}
	return j.CheckSecrets()
}

// CheckSecrets is the part of Check for the login and the authority.
func (j File) CheckSecrets() error { return j.Apply(&jetstream.Options{}) }

// CheckEnrolment says why no node could have this name and so many routes.
func CheckEnrolment(name string, routes int) error {
	switch err := subject.CheckName(name); {
	case err != nil:
		return fmt.Errorf("the node's name %w", err)
	case name == wire.Everyone:
		return fmt.Errorf("the name %q stands for every node", name)
	case name[0] == '_':
		return fmt.Errorf("the name %q starts with _, which the hub keeps for its own users", name)
	case routes < 1 || routes > maxRoutes:
		return fmt.Errorf("a node may have 1 to %d routes, not %d", maxRoutes, routes)
	}
	return nil
}

// CheckURLs says why these are not a hub's addresses.
func CheckURLs(urls []string) error {
	if len(urls) == 0 {
		return errors.New("it has no address of the hub")
	}
	for _, text := range urls {
		if u, err := url.Parse(text); err != nil || u.Hostname() == "" || u.User != nil {
			return errors.New("the hub's address must look like tls://hub.example:4222")
		}
	}
	return nil
}

// Position returns the floor in the form that an inbox takes.
func (j File) Position() transport.Position {
	return transport.Position{Stream: j.DownStream, Created: j.Floor.Created, Seq: j.Floor.Seq, Time: j.Floor.Time}
}

// Apply sets a link up with j's credentials, trust and limits.
func (j File) Apply(opts *jetstream.Options) error {
	j.confine(opts, j.Node, j.Routes)
	opts.User, opts.Password = j.User, j.Password
	if j.Creds != "" {
		if _, err := nkeys.ParseDecoratedUserNKey([]byte(j.Creds)); err != nil {
			return errors.New("its creds hold no user's seed")
		}
		opts.NATS = append(opts.NATS, nats.UserCredentialBytes([]byte(j.Creds)))
	}
	if j.NKey != "" {
		key, err := nkeys.ParseDecoratedUserNKey([]byte(j.NKey))
		if err != nil {
			return errors.New("its nkey is not a user's seed")
		}
		public, err := key.PublicKey()
		if err != nil {
			return err
		}
		opts.NATS = append(opts.NATS, nats.Nkey(public, key.Sign))
	}
	if j.Pin == "" && !j.Authorities {
		return nil
	}
	var roots *x509.CertPool
	if j.CA != "" {
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM([]byte(j.CA)) {
			return errors.New("its authority is not a certificate in PEM form")
		}
	}
	opts.TLS = &tls.Config{
		MinVersion: tls.VersionTLS12,
		// The usual check needs an authority and the date. This one replaces it.
		InsecureSkipVerify: true,
		VerifyConnection:   func(s tls.ConnectionState) error { return j.Verify(s.PeerCertificates, roots, time.Now()) },
	}
	return nil
}

// PinOf returns the [File.Pin] that trusts c's key.
func PinOf(c *x509.Certificate) string {
	sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

// Verify says why a server with this chain is not the hub.
func (j File) Verify(chain []*x509.Certificate, roots *x509.CertPool, now time.Time) error {
	leaf := chain[0]
	if strings.EqualFold(PinOf(leaf), j.Pin) {
		return nil
	}
	if !j.Authorities {
		return errors.New("the server does not have the key of the hub that this node was enrolled with")
	}
	// Whatever the clock says, it is no earlier than the enrolment, nor than
	// a certificate that an authority has signed.
	opts := x509.VerifyOptions{
		Roots: roots, Intermediates: x509.NewCertPool(),
		CurrentTime: slices.MaxFunc([]time.Time{now, j.Enrolled, leaf.NotBefore}, time.Time.Compare),
	}
	for _, c := range chain[1:] {
		opts.Intermediates.AddCert(c)
	}
	var err error
	for _, text := range j.URLs {
		u, _ := url.Parse(text) // Check has parsed it before.
		opts.DNSName = u.Hostname()
		if _, err = leaf.Verify(opts); err == nil {
			break
		}
	}
	return err
}
