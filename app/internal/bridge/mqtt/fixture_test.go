package mqtt

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/mqtttest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A site is a broker of a test's own, which a destination reaches at url.
type site struct {
	*testing.T
	version      client.Version
	address, url string
}

func newSite(t *testing.T, version client.Version, config ...string) *site {
	s := &site{T: t, version: version, address: testprog.Address(t)}
	// With no limit on its queues, Debian's Mosquitto hangs up after each refusal.
	mqtttest.Start(t, s.address, append([]string{"max_queued_messages 1000"}, config...)...)
	s.url = s.address
	if version == client.V311 {
		s.url = mqtttest.Front(t, s.address, mqtttest.RefuseV5)
	}
	return s
}

func inBothVersions(t *testing.T, test func(*site)) {
	t.Parallel()
	for _, version := range []client.Version{client.V5, client.V311} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			test(newSite(t, version))
		})
	}
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s *site) open(opts Options) *Destination {
	if opts.Endpoint.URL == "" {
		opts.Endpoint.URL = "mqtt://" + s.url
	}
	opts.Node, opts.Route = "n1", "out"
	d := must(New(opts))
	s.Cleanup(func() { _ = d.Close() })
	return d
}

// message is known by its data.
func message(subject, key, data string) inbox.Message {
	return inbox.Message{ID: data, IdempotencyKey: fmt.Sprintf("id-%.20s", data), Subject: subject, Key: key, Data: []byte(data), Attempt: 1}
}

// deliver returns a word for each outcome, with its text if it has one.
func (s *site) deliver(d *Destination, batch ...inbox.Message) []string {
	err := d.Deliver(wait.Context(s.T), batch)
	outcomes, separate := errors.AsType[inbox.Outcomes](err)
	if !separate {
		outcomes = slices.Repeat(inbox.Outcomes{err}, len(batch))
	}
	outcomes = append(outcomes, slices.Repeat(inbox.Outcomes{inbox.ErrNotTried}, len(batch)-len(outcomes))...)
	var words []string
	for _, err := range outcomes {
		switch cause := errors.Unwrap(err); {
		case err == nil:
			words = append(words, "done")
		case errors.Is(err, inbox.ErrNotTried):
			words = append(words, "untried")
		case reflect.DeepEqual(err, inbox.Unavailable(cause)):
			words = append(words, "outage: "+err.Error())
		case reflect.DeepEqual(err, inbox.Permanent(cause)):
			words = append(words, "dead: "+err.Error())
		default:
			words = append(words, "failed: "+err.Error())
		}
	}
	return words
}

// expect holds each outcome to a word, and to a part of its text if one follows a colon.
func (s *site) expect(got []string, want ...string) {
	s.Helper()
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		word, part, _ := strings.Cut(want, ": ")
		return strings.HasPrefix(got, word) && strings.Contains(got, part)
	}) {
		s.Fatalf("got %q, want %q", got, want)
	}
}

// A peer is another client of the broker, such as a device. It speaks MQTT 5.
type peer struct {
	t    *testing.T
	conn *client.Conn

	mu       sync.Mutex
	received []*client.Message
	verdicts int
}

// peer calls react, unless it is nil, for each message on the filter.
func (s *site) peer(filter string, react func(*peer, *client.Message)) *peer {
	p := &peer{t: s.T, conn: must(client.Dial(s.Context(), client.Config{Address: s.address, ClientID: rand.Text(), Clean: true, MaxPayload: 1 << 20}))}
	var reading sync.WaitGroup
	reading.Go(func() {
		for m, _, err := p.conn.Next(); err == nil; m, _, err = p.conn.Next() {
			p.note(m)
			if m != nil && p.conn.Ack(m) == nil && react != nil {
				react(p, m)
			}
		}
	})
	s.Cleanup(reading.Wait)
	s.Cleanup(p.conn.Close)
	must(p.conn.Subscribe(wait.Context(s.T), []client.Subscription{{Filter: filter}}))
	return p
}

func (p *peer) note(m *client.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m == nil {
		p.verdicts++
	} else {
		p.received = append(p.received, m)
	}
}

// send does not wait. It fails only once the test is over.
func (p *peer) send(m client.Publication) {
	m.ID = p.conn.NextID()
	_ = p.conn.Publish([]*client.Publication{&m})
}

// publish returns once the broker has dealt with m.
func (p *peer) publish(m client.Publication) {
	verdicts := func() int {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.verdicts
	}
	before := verdicts()
	p.send(m)
	wait.Until(p.t, "the broker has the message", func() bool { return verdicts() > before })
}

// messages waits for at least n.
func (p *peer) messages(n int) (all []*client.Message) {
	p.t.Helper()
	wait.Until(p.t, fmt.Sprint(n, " messages have come"), func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		all = slices.Clone(p.received)
		return len(all) >= n
	})
	return all
}

func (p *peer) expect(payloads ...string) {
	p.t.Helper()
	var got []string
	for _, m := range p.messages(len(payloads)) {
		got = append(got, string(m.Payload))
	}
	if !slices.Equal(got, payloads) {
		p.t.Fatalf("the device got %q, want %q", got, payloads)
	}
}

func property(m *client.Message, name string) (values []string) {
	for _, p := range m.Properties {
		if p.Name == name {
			values = append(values, p.Value)
		}
	}
	return values
}
