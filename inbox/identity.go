package inbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// Where a message's ID came from. Equal IDs from two sources are different
// IDs. The letters are stored.
const (
	fromUser      = 'u'
	fromMessageID = 'n'
	fromPlace     = 'p'
	// fromCloudEvent replaces fromUser in the memo of an ID that has an origin.
	fromCloudEvent = 'c'
)

// takes reports whether a subject, without its prefix, is for the route.
func (r *route) takes(s string) bool {
	return subject.Match(r.Subject, s) && (!r.own(s) || r.own(r.Subject))
}

func (r *route) own(s string) bool {
	if r.cfg.SenderInSubject {
		_, s, _ = strings.Cut(s, ".")
	}
	token, _, _ := strings.Cut(s, ".")
	return token == wire.Own
}

func messageID(headers map[string]string) string {
	id := headers[wire.ID]
	if parsed, ok := ids.Parse(id); ok && strings.Count(id, ".") > 2 {
		return parsed.String()
	}
	return id
}

// inbound makes an item of what a stream delivered.
func (r *route) inbound(d transport.Delivery, prefix, stream string) *item {
	if prefix != "" {
		d.Subject = strings.TrimPrefix(d.Subject, prefix+".")
	}
	it := newItem(d.Message)
	it.streamSeq, it.Time, it.Sender = d.Seq, d.Time, d.Headers[wire.From]
	if r.cfg.SenderInSubject {
		it.Sender, _, _ = strings.Cut(d.Subject, ".")
	}
	if it.ID == "" {
		// The timestamp tells apart the lives of a stream. Its creation time
		// would too, but differs between replicas.
		it.ID, it.source = fmt.Sprintf("%s-%d-%d", stream, d.Seq, nanos(d.Time)), fromPlace
	}
	if r.takes(it.Subject) {
		r.identify(it, nanos(d.Time))
	}
	return it
}

func newItem(m transport.Message) *item {
	it := &item{Message: Message{Subject: m.Subject, Headers: m.Headers, Data: m.Data}}
	it.MessageID = messageID(m.Headers)
	it.ID, it.source = it.MessageID, fromMessageID
	return it
}

// identify reads an item's event ID, key, version and deadline; its TTL counts
// from born. What cannot be read is its fault, and makes it a dead letter when
// its turn comes.
func (r *route) identify(it *item, born int64) {
	it.fault, it.absent, it.aggregate = "", "", ""
	it.Key = it.Headers[wire.Key]
	var keyErr error
	if it.Version, keyErr = parseVersion(it.Headers[wire.Version]); r.Versions == IgnoreVersions {
		keyErr = nil
	}
	it.versionZero = keyErr == nil && it.Version == 0 && it.Headers[wire.Version] != ""
	idErr := r.readEventID(it)
	if r.KeyVersion != nil {
		keyErr = r.readKeyVersion(it)
	}
	if keyErr != nil {
		it.Version, it.versionZero, keyErr = 0, false, fmt.Errorf("read the key and version: %w", keyErr)
	}
	if err := errors.Join(idErr, keyErr, it.readTTL(born)); err != nil {
		it.fault = errorText(err)
	}
}

func (r *route) readEventID(it *item) (err error) {
	if r.EventID != nil {
		id, spelled, found, readErr := readWith(it.Message, r.EventID)
		switch {
		case readErr != nil:
			err = fmt.Errorf("read the event ID: %w", readErr)
		case id == "":
			it.absent = found.absent
		default:
			it.ID, it.source, it.origin, it.idSpelling = id, fromUser, found.origin, spelled
			return nil
		}
	}
	if event := it.Headers[wire.Event]; event != "" {
		it.ID, it.source, it.origin, it.idSpelling = event, fromUser, "", spelling{}
	}
	return err
}

func (r *route) readKeyVersion(it *item) error {
	var version uint64
	key, spelled, found, err := readWith(it.Message, func(m Message) (key string, err error) {
		key, version, err = r.KeyVersion(m)
		return key, err
	})
	it.Key, it.keySpelling, it.Version, it.versionZero = key, spelled, version, found.versionZero
	if err == nil && (key == "" || version == 0 && !found.versionZero) {
		it.absent = cmp.Or(it.absent, found.absent)
	}
	return err
}

func (it *item) readTTL(born int64) error {
	text := it.Headers[wire.TTL]
	if text == "" {
		return nil
	}
	ttl, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("the header %s is %.40q, and not a duration such as 1m30s", wire.TTL, text)
	}
	const century = 100 * 365 * 24 * time.Hour // Keeps the sum in range.
	it.deadline = max(born+int64(min(max(ttl, 0), century)), 1)
	return nil
}

func (it *item) place() place { return place{it.streamSeq, nanos(it.Time)} }

// scope returns the sender within whom an item's event ID and key are unique.
func (r *route) scope(it *item) string {
	if r.Global {
		return ""
	}
	return it.Sender
}

// idempotencyKey takes an ID as it was written, since outside services hold keys
// that were made so. One that has lost bytes in decoding may stand for others too.
func (r *route) idempotencyKey(it *item) string {
	id := it.idSpelling.written
	if id == "" || strings.ContainsRune(id, utf8.RuneError) {
		id = it.ID
	}
	var w record.Writer
	for _, part := range []string{r.cfg.Name, r.Name, r.scope(it), string(it.source), id} {
		w.Text(part)
	}
	if it.origin != "" {
		w.Text(it.origin)
	}
	sum := sha256.Sum256(w)
	return hex.EncodeToString(sum[:16])
}
