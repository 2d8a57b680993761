package outbox

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

const week = 7 * 24 * time.Hour

// sendAll commits and flushes numbers, with an anchor after each lot of ten.
func (r *rig) sendAll(first, end int) (ids []string) {
	for ; first < end; first += 10 {
		ids = append(ids, r.put(numbered(first, min(first+10, end), 4)...)...)
		r.flush()
	}
	return ids
}

func TestARolledBackBrokerGetsItsLossBeforeAnythingNew(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*rig){
		"free to read": func(*rig) {},
		"least privilege": func(r *rig) {
			r.withUser(&server.SubjectPermission{Allow: []string{"s.a", "$JS.API.STREAM.INFO.S", "$JS.API.DIRECT.GET.S.s.a"}},
				natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.AllowDirect = true }})
			r.options.Streams, r.options.OwnSubjects = []jetstream.StreamConfig{{Name: "S"}}, []string{"s.a"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(_ *testing.T, r *rig) {
				prepare(r)
				r.run(Config{HistoryAge: time.Hour})
				r.sendAll(0, 20)
				backup := r.server.Snapshot()
				r.sendAll(20, 50)

				r.proxy.Refuse()
				r.server.Restore(backup)
				want := numbers(0, 20)
				for range 40 {
					r.server.Publish(transport.Message{Subject: "s.other", Data: []byte("other")})
					want = append(want, "other")
				}
				r.put(numbered(50, 55, 4)...)
				r.stop()
				r.age(week)
				r.start()
				r.untilWaiting("the link is down")
				r.run(Config{HistoryAge: time.Hour})
				r.proxy.Accept()
				r.flush()
				r.wantStream(append(want, numbers(20, 55)...)...)
			})
		})
	}
}

func TestADeletedStreamIsFilledAgainWhileTheConnectionStaysUp(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.options.Streams = []jetstream.StreamConfig{{Name: "S", Subjects: []string{"s.>"}, AllowBatchPublish: true}}
		r.run(Config{})
		r.sendAll(0, 20)
		r.server.DeleteStream("S")
		r.sendAll(20, 25)
		r.wantStream(numbers(0, 25)...)
	})
}

func TestAStreamThatAnotherUserOfTheLinkRecreatedGetsItsLossFirst(t *testing.T) {
	t.Parallel()
	for name, reopen := range map[string]bool{"after sending": false, "before any sending": true} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				r.options.Streams = []jetstream.StreamConfig{{Name: "S", Subjects: []string{"s.>"}, AllowBatchPublish: true}}
				r.run(Config{})
				r.sendAll(0, 20)
				if reopen {
					r.run(Config{SyncWait: -1})
					r.until("the anchor is checked", func(s Status) bool { return s.History == 20 })
				}
				r.server.DeleteStream("S")

				// So does a route whose consumer went with the stream.
				session, err := r.link.Session(t.Context())
				r.must(err)
				_, err = session.Holds(t.Context(), transport.Anchor{Stream: "S"})
				r.must(err)
				_, err = session.Stream(t.Context(), "s.b")
				r.must(err)

				r.sendAll(20, 25)
				r.wantStream(numbers(0, 25)...)
			})
		})
	}
}

func TestALossIsFoundWhenTheSyncWaitEndsWithNothingNewToSend(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.run(Config{SyncWait: time.Second})
		r.sendAll(0, 10)
		r.restream(natstest.Stream{})
		r.until("all is back", func(s Status) bool { return r.server.Count("S") == 10 && s.History == 10 })
		r.wantStream(numbers(0, 10)...)
	})
}

func TestAnotherBrokerGetsTheHistory(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{SyncWait: -1})
		r.sendAll(0, 400) // more anchors than are kept
		r.useServer(natstest.Options{}, natstest.Stream{})
		r.run(Config{SyncWait: -1})
		r.sendAll(400, 401)
		r.wantStream(numbers(0, 401)...)
		if s := r.status(); s.Sent != 401 || s.History != 401 || len(s.Missing) != 0 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestWhatHistoryNoLongerReachesIsNamedExactly(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		cfg := Config{SyncWait: -1, HistorySize: 2000}
		r.run(cfg)
		ids := r.sendAll(0, 25)
		backup := r.server.Snapshot()
		ids = append(ids, r.sendAll(25, 600)...) // the anchor at the backup is merged away
		kept := int(r.until("history is pruned", func(s Status) bool { return s.HistoryBytes <= 2000 }).History)
		r.server.Restore(backup)

		s := r.until("the gap shows", func(s Status) bool { return len(s.Missing) > 0 })
		r.flush()
		r.wantStream(append(numbers(0, 25), numbers(600-kept, 600)...)...)
		first, last := ids[25], ids[599-kept]
		if g := s.Missing[0]; g.First != first || g.Last != last || g.Count != uint64(575-kept) || g.Lane != DefaultLane {
			t.Errorf("got %+v, want %s through %s", g, first, last)
		}
		if log := r.logged.String(); !strings.Contains(log, "first="+first+" last="+last) {
			t.Errorf("the log has %s", log)
		}
		r.open(cfg)
		if len(r.status().Missing) != 1 {
			t.Error("a restart forgot the gap")
		}
	})
}

func TestWhatRetentionOrAConsumerRemovedIsNotSentAgain(t *testing.T) {
	t.Parallel()
	for name, retention := range map[string]natsjs.RetentionPolicy{"purged": natsjs.LimitsPolicy, "no interest": natsjs.InterestPolicy} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				r.restream(natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.Retention = retention }})
				r.run(Config{})
				r.sendAll(0, 20)
				stream, err := r.server.JetStream().Stream(t.Context(), "S")
				r.must(err)
				r.must(stream.Purge(t.Context()))
				r.proxy.Cut()
				r.sendAll(20, 21)
				if log := r.logged.String(); strings.Contains(log, "lost") {
					t.Error(log)
				}
			})
		})
	}
}

func TestWhatAFailedBatchStoredIsAnchoredToo(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.limitSize(1000)
		backup := r.server.Snapshot()
		r.run(Config{})
		r.put(append(numbered(0, 20, 4), padded("large", 2000))...)
		r.flush()
		r.server.Restore(backup)
		r.sendAll(20, 21)
		r.wantStream(numbers(0, 21)...)
	})
}

func TestARelayThatMayNotReadSaysSoOnceAndGoesByInfo(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.withUser(&server.SubjectPermission{Allow: []string{"s.>", "$JS.API.STREAM.INFO.S"}}, natstest.Stream{})
		r.options.Streams = []jetstream.StreamConfig{{Name: "S"}}
		r.run(Config{})
		r.sendAll(0, 10)
		backup := r.server.Snapshot()
		r.sendAll(10, 30)
		r.server.Restore(backup)
		r.sendAll(30, 31)
		r.wantStream(numbers(0, 31)...)
		if n := strings.Count(r.logged.String(), "may not read"); n != 1 {
			t.Errorf("it said so %d times", n)
		}
	})
}

func TestAStoreThatGoesBackUnderTheOutboxStopsItBeforeAnIDIsReused(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		ln := laneNumbered(r.storage.lanes, defaultLog)
		r.put(msg("before"))
		var state []byte
		r.must(r.db.View(t.Context(), func(d store.Data) error {
			value, err := d.Keys().Get(ln.key())
			state = bytes.Clone(value)
			return err
		}))
		r.put(msg("undone"))
		ended := make(chan error, 1)
		go func() { ended <- r.Run(t.Context()) }()
		r.flush()
		// This is what SQLite's online restore does to the lane.
		r.must(r.db.Update(t.Context(), func(d store.Data) error {
			return errors.Join(d.Keys().Put(ln.key(), state), d.Log(ln.number).Delete(2, 2))
		}))
		if ids, err := r.try(msg("refused")); !errors.Is(err, store.ErrClosed) {
			t.Fatalf("the enqueue gave %v and the error %v", ids, err)
		}
		if err := <-ended; !errors.Is(err, errWentBack) {
			t.Errorf("Run ended with %v", err)
		}
		r.run(Config{})
		r.put(msg("after"))
		r.flush()
		r.wantStream("before", "undone", "after")
	})
}

func TestClonesAndRestoredBackupsNeverReuseAnID(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.open(Config{})
		r.put(msg("before"))
		r.close()
		image, err := os.ReadFile(r.path)
		r.must(err)
		for _, clone := range []string{"one", "two"} {
			r.close()
			r.must(os.WriteFile(r.path, image, 0o600))
			r.run(Config{})
			r.put(msg(clone))
			r.flush()
		}
		r.wantStream("before", "one", "two")
	})
}
