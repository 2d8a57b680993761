package app_test

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/embedded"
	"github.com/edgepost/edgepost/transport/jetstream"
)

const resent = "the broker lost"

var everything = map[string]string{"all": ">"}

func TestAProgramOnAnEmbeddedServerSendsItselfTenTimesTheStreamsSize(t *testing.T) {
	t.Parallel()
	dir, opts := t.TempDir(), embedded.Options{StreamSize: smallStream}
	p := &program{t: t, cfg: app.Config{Name: "till"}, path: filepath.Join(dir, "db"), routes: map[string]string{"paid": "orders.paid"}}
	p.link = func() (transport.Link, io.Closer) {
		srv, err := embedded.Start(dir, opts)
		must(t, err)
		return srv, srv
	}
	p.start().send("orders.paid", 10*brim)
	p.wantDone("paid", 10*brim)
	p.wantLogged(resent, 0)

	must(t, p.node.ResizeStream(t.Context(), "EDGEPOST", 2*smallStream))
	p.stop()
	opts.StreamSize = 0
	streams, err := p.start().node.Streams(t.Context())
	must(t, err)
	if streams[0].Limit != 2*smallStream {
		t.Errorf("after a start with no size: %+v", streams)
	}
}

func TestAStreamThatIsLargerThanItsDiskIsFreedInTime(t *testing.T) {
	t.Parallel()
	disk := disktest.Small(t, 64<<20)
	p := &program{t: t, cfg: app.Config{Name: "till"}, path: filepath.Join(t.TempDir(), "db"), routes: map[string]string{"all": "a.>"}}
	p.link = func() (transport.Link, io.Closer) {
		srv, err := embedded.Start(disk, embedded.Options{})
		must(t, err)
		return srv, srv
	}
	p.start()
	for i := range 106 {
		_, err := p.node.Publish(t.Context(), outbox.Message{Subject: "a.b", Data: make([]byte, 500_000)})
		must(t, err)
		p.wantDone("all", i+1)
	}
	wait.Until(t, "the stream is freed", func() bool {
		streams, err := p.node.Streams(t.Context())
		return err == nil && streams[0].Messages < 90
	})
}

func TestANarrowRouteHoldsNothingUpAndMissesNothing(t *testing.T) {
	s := newSite(t)
	hub := s.hub(map[string]string{"all": ">", "alarms": "*.alarm"}, nil)
	s.put("up.n1.alarm", 1)
	s.put("up.n1.level", 10*brim)
	hub.wantDone("all", 10*brim+1)
	hub.stop()
	s.put("up.n1.alarm", 1)
	hub.start().wantDone("alarms", 2)
}

func TestNothingIsFreedWhileAStreamHasRoomUnlessAsked(t *testing.T) {
	s := newSite(t)
	hub := s.hub(everything, nil)
	s.durable("slow", "up.stuck.>")
	s.put("up.n1.a", 10)
	s.put("up.stuck.a", 1)
	s.put("up.n1.a", 10)
	s.put("up.n2.a", 10)
	hub.wantDone("all", 31)
	wait.Until(t, "the keeper has seen them all", func() bool { return hub.stream("UP").Messages == 31 })

	must(t, hub.node.FreeStreams(t.Context(), "n1"))
	if n1, others := s.count("up.n1.>"), s.count("up.n2.>")+s.count("up.stuck.>"); n1 != 1 || others != 11 {
		t.Errorf("n1 has %d messages left, and the others %d", n1, others)
	}
}

func TestAStreamThatCannotBeFreedKeepsAllAndSaysWhy(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		stream, subject string
		routes          map[string]string
		prepare         func(*site)
	}{
		"nothing reads it":                        {"UP", "up.n1.a", nil, nil},
		`nothing reads its messages on "up.n1.a"`: {"UP", "up.n1.a", map[string]string{"alarms": "*.alarm"}, nil},
		"the durable consumer archive has yet":    {"UP", "up.n1.a", everything, func(s *site) { s.durable("archive", "") }},
		"its readers are on other machines":       {"DOWN", "down.n1.a", everything, nil},
		"edgepost does not manage it": {"UP", "up.n1.a", everything, func(s *site) {
			s.server.DeleteStream("UP")
			s.createStream("UP", "")
		}},
	} {
		t.Run(cause, func(t *testing.T) {
			s := newSite(t)
			if c.prepare != nil {
				c.prepare(s)
			}
			s.put(c.subject, brim)
			hub := s.hub(c.routes, nil)
			hub.wantStalled(c.stream, cause)
			hub.wantLogged("nearly full", 1)
			if n := s.server.Count(c.stream); n != brim {
				t.Errorf("%d of %d messages are left", n, brim)
			}
		})
	}
}

func TestTheRouteForReceiptsMakesNothingElseRead(t *testing.T) {
	s := newSite(t)
	hub := s.hub(nil, nil)
	_, err := hub.node.Publish(t.Context(), outbox.Message{Subject: "n1.valve", Receipt: true})
	must(t, err)
	s.put("up.n1.a", brim)
	s.put("up.n1._edgepost.receipt", 1)
	hub.wantStalled("UP", `nothing reads its messages on "up.n1.a"`)
	if n := s.count("up.n1.a"); n != brim {
		t.Errorf("%d of %d messages are left", n, brim)
	}
}

func TestADurableConsumerAloneFreesWhatItHasAcknowledged(t *testing.T) {
	s := newSite(t)
	archive := s.durable("archive", "")
	s.put("up.n1.a", brim)
	batch, err := archive.Fetch(40)
	must(t, err)
	for m := range batch.Messages() {
		if meta, _ := m.Metadata(); meta.Sequence.Stream != 31 {
			must(t, m.DoubleAck(t.Context()))
		}
	}
	hub := s.hub(nil, nil)
	hub.wantStalled("UP", "archive")
	if state := s.up().State; state.FirstSeq != 31 || state.Msgs != brim-30 {
		t.Errorf("left: %+v", state)
	}
}

func TestARouteThatIsNotInUseIsWaitedForUnlessReleased(t *testing.T) {
	s := newSite(t)
	hub := s.hub(map[string]string{"all": ">", "late": ">"}, nil)
	s.put("up.n1.a", 1)
	hub.wantDone("late", 1)
	hub.stop()
	s.put("up.n1.a", brim)
	hub.routes = everything
	hub.start().wantStalled("UP", "route late, which is not in use")
	hub.stop()
	hub.routes = map[string]string{"all": ">", "late": ">"}
	hub.start().wantDone("late", brim+1)
	wait.Until(t, "the stream has room", func() bool { return s.server.Count("UP") < brim/2 })
	hub.stop()

	hub.routes = everything
	must(t, hub.start().node.ReleaseStream(t.Context(), "UP", "late"))
	hub.stop()
	hub.start()
	s.put("up.n1.a", 2*brim)
}

// senders are the kinds of node, by how they check their anchors.
var senders = map[string]func(name string) jetstream.Options{
	"open":     func(string) jetstream.Options { return jetstream.Options{} },
	"enrolled": confined,
	"packing": func(name string) jetstream.Options {
		opts := confined(name)
		opts.Pack.Prefix = "up." + name
		return opts
	},
}

func confined(name string) jetstream.Options {
	own := "up." + name + ".>"
	return jetstream.Options{OwnSubjects: []string{own}, Consumers: map[string][]string{own: {name + "-a"}}}
}

func TestNeitherFreeingNorPurgingCausesAResend(t *testing.T) {
	t.Parallel()
	flood := func(s *site, _ *program) { s.put("up.flood.a", 2*brim) }
	purge := func(node string) func(*site, *program) {
		return func(s *site, hub *program) {
			_, err := hub.node.PurgeStream(s.t.Context(), "UP", node)
			must(s.t, err)
		}
	}
	for way, c := range map[string]struct {
		stuck  bool
		remove func(*site, *program)
	}{"cut": {false, flood}, "sweep": {true, flood}, "purge": {true, purge("")}, "purge of the node": {true, purge("n1")}} {
		for kind, options := range senders {
			t.Run(way+"/"+kind, func(t *testing.T) {
				s := newSite(t)
				hub := s.hub(everything, func(node string) bool { return node != "n1" || kind != "open" })
				if c.stuck {
					s.durable("slow", "up.stuck.>")
				}
				s.put("up.stuck.a", 1)
				n1 := s.program(app.Config{Name: "n1", Role: app.RoleNode}, options("n1"), nil).start()
				n1.send("a", 40)
				hub.wantDone("all", 41)
				n1.stop()
				// As after a crash, the node's anchor is not its last message.
				s.put("up.n1.a", 1)
				hub.wantDone("all", 42)

				c.remove(s, hub)
				if left := s.count("up.n1.>"); left > 1 {
					t.Fatalf("%d of the node's messages are left", left)
				}
				// Nodes of the first release go by this setting.
				if announced := s.up().Config.MaxMsgsPerSubject > 0; announced != (kind == "open" && s.count("up.stuck.>") == 1) {
					t.Errorf("holes announced: %v", announced)
				}
				before := s.up().State.LastSeq
				n1.start().send("a", 40)
				wait.Until(t, "the later messages are stored", func() bool { return s.up().State.LastSeq >= before+40 })
				n1.wantLogged(resent, 0)
				hub.wantDone("all", int(before)+40)
			})
		}
	}
}

func TestAnEnrolledNodeNoticesARollbackOfAStreamWithHoles(t *testing.T) {
	s := newSite(t)
	hub := s.hub(everything, nil)
	s.durable("slow", "up.stuck.>")
	s.put("up.stuck.a", 1)
	s.put("up.open.a", brim)
	wait.Until(t, "the stream has holes", func() bool { return s.up().State.NumDeleted > 20 })
	hub.stop()
	snapshot := s.server.Snapshot()
	n1 := s.program(app.Config{Name: "n1", Role: app.RoleNode}, confined("n1"), nil).start()
	n1.send("a", 1)
	n1.stop()
	s.server.Restore(snapshot)
	s.put("up.open.a", 2)
	n1.start()
	wait.Until(t, "the message is sent again", func() bool { return s.count("up.n1.>") == 1 })
}

func TestPurgeCountsWhatWasUnread(t *testing.T) {
	s := newSite(t)
	hub := s.hub(map[string]string{"alarms": "*.alarm"}, func(string) bool { return true })
	for _, node := range []string{"n1", "n2", "n3"} {
		s.put("up."+node+".alarm", 3)
		s.put("up."+node+".level", 5)
		s.put("down."+node+".valve", 2)
	}
	hub.wantDone("alarms", 9)
	for _, c := range []struct {
		stream, node string
		want         app.Purged
	}{
		{"UP", "n2", app.Purged{Messages: 7, Unread: 4, KeptLast: true}},
		{"UP", "n1", app.Purged{Messages: 8, Unread: 5}},
		{"UP", "nobody", app.Purged{}},
		{"UP", "", app.Purged{Messages: 9, Unread: 6}},
		{"DOWN", "n2", app.Purged{Messages: 2, Unread: 2}},
		{"DOWN", "", app.Purged{Messages: 4, Unread: 4}},
	} {
		if got, err := hub.node.PurgeStream(t.Context(), c.stream, c.node); err != nil || got != c.want {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

func TestASmallerSizeWaitsUntilWhatIsUnreadFits(t *testing.T) {
	s := newSite(t)
	s.put("up.n1.a", brim/2)
	hub := s.hub(nil, nil)
	if err := hub.node.ResizeStream(t.Context(), "UP", smallStream/3); !errors.Is(err, store.ErrConflict) {
		t.Errorf("got %v", err)
	}
	hub.stop()
	hub.cfg.Streams.Size = smallStream / 3
	hub.start().wantStalled("UP", "does not have the size that is set")
	hub.stop()
	hub.routes = everything
	hub.start().wantDone("all", brim/2)
	wait.Until(t, "the stream is smaller", func() bool { return hub.stream("UP").Limit == smallStream/3 })
}

func TestAStreamThatEdgepostDidNotMakeIsNeverChanged(t *testing.T) {
	s := newSite(t)
	s.server.DeleteStream("UP")
	s.createStream("UP", "ours")
	s.put("up.n1.a", brim)
	describe := func() (natsjs.StreamConfig, uint64) { return s.up().Config, s.up().State.Msgs }
	before, _ := describe()
	hub := s.hub(everything, nil)
	hub.stop()
	hub.cfg.Streams.Size = 5 * smallStream
	hub.start().wantDone("all", brim)
	wait.Until(t, "the hub's own stream has the size", func() bool { return hub.stream("DOWN").Limit == 5*smallStream })

	must(t, hub.node.FreeStreams(t.Context(), "n1"))
	_, purgeErr := hub.node.PurgeStream(t.Context(), "UP", "")
	if err := hub.node.ResizeStream(t.Context(), "UP", 2*smallStream); !errors.Is(err, store.ErrConflict) || !errors.Is(purgeErr, store.ErrConflict) {
		t.Errorf("resize: %v; purge: %v", err, purgeErr)
	}
	if after, messages := describe(); !reflect.DeepEqual(before, after) || messages != brim {
		t.Errorf("it has %d messages, and %+v", messages, after)
	}
	hub.wantLogged("the size that is set has no effect", 1)
}

func TestAReaderInAnotherProcessIsWaitedForAndMissesNothing(t *testing.T) {
	s := newSite(t)
	hub := s.hub(everything, nil)
	link, err := jetstream.Dial(s.server.URL(), jetstream.Options{})
	must(t, err)
	defer link.Close()
	session, err := link.Session(wait.Context(t))
	must(t, err)
	// read stops in its first batch until resume is closed.
	read := func(name string, resume chan struct{}) *atomic.Int64 {
		var got atomic.Int64
		opened := make(chan bool, 1)
		wait.Run(t, func(ctx context.Context) error {
			_ = session.Read(ctx, transport.Query{Name: name, Filter: "up.>"}, func(b transport.Batch) error {
				select {
				case opened <- b.Kept:
				default:
				}
				select {
				case <-resume:
				case <-ctx.Done():
				}
				got.Add(int64(len(b.Messages)))
				return nil
			}) // It ends with the test.
			return nil
		})
		if <-opened {
			t.Error("the reader is told that it may pass over messages, and come back for them")
		}
		return &got
	}
	resume := make(chan struct{})
	got := read("other~all~0", resume)
	read("", nil) // It only looks, as tail does, and holds nothing up.
	s.put("up.n1.a", brim)
	hub.wantStalled("UP", "a reader in another process")
	close(resume)
	s.put("up.n1.a", 2*brim)
	wait.Until(t, "the reader has all", func() bool { return got.Load() == 3*brim })
}

func TestAStreamThatHoldsANodeShortOfThreeQuartersSaysWhy(t *testing.T) {
	s := newSite(t)
	hub := s.hub(nil, nil)
	s.put("up.n1.a", smallStream*7/10/1040)
	must(t, hub.node.FreeStreams(t.Context(), "n1"))
	hub.wantStalled("UP", "nothing reads it")
	must(t, hub.node.ResizeStream(t.Context(), "UP", 2*smallStream))
	if stalled := hub.stream("UP").Stalled; stalled != "" {
		t.Errorf("with room: %s", stalled)
	}
}
