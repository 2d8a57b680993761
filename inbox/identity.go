package inbox

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/edgepost/edgepost/internal/record"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// These say where a message's ID came from. Equal IDs from two sources are
// different IDs. The letters are stored.
const (
	fromUser      = 'u'
	fromMessageID = 'n'
	fromPosition  = 'p'
	// fromPut marks a message that came by Inbox.Put, whose ID no guard looks at.
	fromPut = 'd'
	// fromCloudEvent replaces fromUser in the record of an ID that has an origin.
	fromCloudEvent = 'c'
)

// identity is what the guards know of a message besides its ID, key and version.
type identity struct {
	// source says where the ID came from, and origin is a CloudEvent's source.
	source byte
	origin string
	// versionZero tells version 0 from none.
	versionZero bool
	// Of idSpelling, only what was written is stored.
	idSpelling, keySpelling spelling
	// fault says why the ID, key, version or TTL could not be read.
	fault string
	// absent names a field that the message lacks, and aggregate is a cache of
	// the version guard's. Neither is stored.
	absent, aggregate string
}

func newItem(m transport.Message) *item {
	id := messageID(m.Headers)
	return &item{msg: Message{ID: id, MessageID: id, Subject: m.Subject, Headers: m.Headers, Data: m.Data}, ident: identity{source: fromMessageID}}
}

// streamItem makes an item of what a stream delivered.
func streamItem(r *route, d transport.Delivery, prefix, stream string) *item {
	if prefix != "" {
		d.Subject = strings.TrimPrefix(d.Subject, prefix+".")
	}
	it := newItem(d.Message)
	it.streamSeq, it.msg.Time, it.msg.Sender = d.Seq, d.Time, d.Headers[wire.From]
	if r.env.cfg.SenderInSubject {
		it.msg.Sender, _, _ = strings.Cut(d.Subject, ".")
	}
	if it.msg.ID == "" {
		// The timestamp tells apart the lives of a stream. Its creation time
		// would too, but differs between replicas.
		it.msg.ID, it.ident.source = fmt.Sprintf("%s-%d-%d", stream, d.Seq, nanos(d.Time)), fromPosition
	}
	if r.takes(d.Subject) {
		identify(&r.cfg, it, nanos(d.Time))
	}
	return it
}

// localItem makes an item of a message that this node enqueues.
func localItem(r *route, m transport.Message) *item {
	it := newItem(m)
	it.msg.Sender = r.env.cfg.Name
	if it.msg.ID == "" {
		it.msg.ID, it.ident.source = rand.Text(), fromPosition
	}
	identify(&r.cfg, it, int64(r.now()))
	return it
}

// identify reads an item's event ID, key, version and deadline; its TTL counts
// from born. What cannot be read becomes the item's fault, which makes it a dead
// letter when the queue reaches it.
func identify(cfg *Route, it *item, born int64) {
	m, id := &it.msg, &it.ident
	id.fault, id.absent, id.aggregate = "", "", ""
	version, keyErr := parseVersion(m.Headers[wire.Version])
	if cfg.Versions == IgnoreVersions {
		keyErr = nil
	}
	m.Key, m.Version = m.Headers[wire.Key], version
	id.versionZero = keyErr == nil && version == 0 && m.Headers[wire.Version] != ""
	idErr := readEventID(cfg, m, id)
	if cfg.KeyVersion != nil {
		keyErr = readKeyVersion(cfg, m, id)
	}
	if keyErr != nil {
		m.Version, id.versionZero, keyErr = 0, false, fmt.Errorf("read the key and version: %w", keyErr)
	}
	if err := errors.Join(idErr, keyErr, readTTL(it, born)); err != nil {
		id.fault = errorText(err)
	}
}

func readEventID(cfg *Route, m *Message, id *identity) (err error) {
	if cfg.EventID != nil {
		switch text, spelled, found, readErr := readWith(*m, cfg.EventID); {
		case readErr != nil:
			err = fmt.Errorf("read the event ID: %w", readErr)
		case text == "":
			id.absent = found.absent
		default:
			m.ID, id.source, id.origin, id.idSpelling = text, fromUser, found.origin, spelled
			return nil
		}
	}
	if event := m.Headers[wire.Event]; event != "" {
		m.ID, id.source, id.origin, id.idSpelling = event, fromUser, "", spelling{}
	}
	return err
}

func readKeyVersion(cfg *Route, m *Message, id *identity) error {
	var version uint64
	key, spelled, found, err := readWith(*m, func(m Message) (key string, err error) {
		key, version, err = cfg.KeyVersion(m)
		return key, err
	})
	m.Key, id.keySpelling, m.Version, id.versionZero = key, spelled, version, found.versionZero
	if err == nil && (key == "" || version == 0 && !found.versionZero) {
		id.absent = cmp.Or(id.absent, found.absent)
	}
	return err
}

// century limits a TTL, which keeps its deadline in range.
const century = 100 * 365 * 24 * time.Hour

func readTTL(it *item, born int64) error {
	text := it.msg.Headers[wire.TTL]
	if text == "" {
		return nil
	}
	ttl, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("the header %s is %.40q, and not a duration such as 1m30s", wire.TTL, text)
	}
	it.deadline = max(born+int64(min(max(ttl, 0), century)), 1)
	return nil
}

// idempotencyKey takes an ID as it was written, since outside services hold keys
// that were made so. The exception is an ID that has lost bytes in decoding,
// which may stand for other IDs too.
func idempotencyKey(r *route, it *item) string {
	id := it.ident.idSpelling.written
	if id == "" || strings.ContainsRune(id, utf8.RuneError) {
		id = it.msg.ID
	}
	var w record.Writer
	for _, part := range []string{r.env.cfg.Name, r.cfg.Name, r.scope(it), string(it.ident.source), id} {
		w.Text(part)
	}
	if it.ident.origin != "" {
		w.Text(it.ident.origin)
	}
	sum := sha256.Sum256(w)
	return hex.EncodeToString(sum[:16])
}
