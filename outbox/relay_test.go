package outbox

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
)

// bothPaths runs test with fast ingest, and one message at a time.
func bothPaths(t *testing.T, test func(t *testing.T, r *rig, slow bool)) {
	t.Parallel()
	for name, slow := range map[string]bool{"batches": false, "singly": true} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				r.restream(natstest.Stream{Slow: slow})
				test(t, r, slow)
			})
		})
	}
}

func TestABacklogArrivesInOrderThroughCutsDelaysSilenceAndRestarts(t *testing.T) {
	bothPaths(t, func(t *testing.T, r *rig, slow bool) {
		total := 6000
		if slow {
			total = 900
		}
		r.options.StallTimeout = time.Second
		r.proxy.Refuse()
		r.run(Config{})
		r.put(numbered(0, total/2, 140)...)
		r.untilWaiting("the link is down")
		r.run(Config{})
		r.put(numbered(total/2, total, 140)...)

		r.proxy.Delay(200 * time.Microsecond)
		r.proxy.Rate(total * 100)
		r.proxy.Accept()
		for i, fault := range []func(){
			r.proxy.Cut,
			func() { r.proxy.CutAfter(1234) },
			func() {
				r.proxy.Blackhole()
				r.untilWaiting("the link is down")
				r.proxy.Accept()
			},
			func() { r.run(Config{}) },
			r.server.Restart,
		} {
			r.until("more has arrived", func(Status) bool { return r.server.Count("S") > (i+1)*total/10 })
			fault()
		}
		r.proxy.Rate(0)
		r.flush()
		r.wantStream(numbers(0, total)...)
		if s := r.status(); s.Pending != 0 || s.Sent != uint64(total) || s.Stalled != "" || (s.Slow != "") != slow {
			t.Errorf("got %+v", s)
		}
	})
}

func TestALinkThatBreaksAllTheTimeStillDrains(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.open(Config{})
		r.put(numbered(0, 2000, 140)...) // over 20 connections, which must follow without a long backoff
		r.proxy.CutAfter(30_000)
		r.start()
		armed := 1
		r.until("all is sent", func(s Status) bool {
			if n := r.proxy.Connections(); n > armed {
				armed = n
				r.proxy.CutAfter(30_000)
			}
			return s.Pending == 0
		})
		r.flush()
		r.wantStream(numbers(0, 2000)...)
	})
}

func TestACommitWakesTheRelayAndAnIdleOneWritesNothing(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.run(Config{SyncWait: 50 * time.Millisecond})
		for i, m := range numbered(0, 3, 1) {
			id := r.put(m)[0]
			r.until("it is history", func(s Status) bool { return s.History == uint64(i+1) })
			if state := r.stateOf(id); state != Confirmed {
				t.Errorf("it is %s", state)
			}
		}
		// The last commit may be visible before it is counted.
		time.Sleep(100 * time.Millisecond)
		commits, bytes := r.db.Commits(), r.proxy.Bytes()
		time.Sleep(500 * time.Millisecond)
		if r.db.Commits() != commits || r.proxy.Bytes() != bytes {
			t.Errorf("idle, it made %d commits and moved %d bytes", r.db.Commits()-commits, r.proxy.Bytes()-bytes)
		}
	})
}

func TestACleanStopSavesProgress(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.restream(natstest.Stream{Slow: true})
		r.proxy.Delay(time.Millisecond)
		r.run(Config{})
		r.put(numbered(0, 3000, 10)...)
		r.until("some have arrived", func(s Status) bool { return s.Sent > 10 })
		r.open(Config{})
		if sent, stored := r.status().Sent, r.server.Count("S"); sent != uint64(stored) {
			t.Errorf("%d count as sent, and the stream has %d", sent, stored)
		}
	})
}

func TestALaneMaySpanStreams(t *testing.T) {
	bothPaths(t, func(_ *testing.T, r *rig, slow bool) {
		r.server.CreateStream(natstest.Stream{Name: "T", Subjects: []string{"t.>"}, Slow: slow})
		r.run(Config{})
		msgs := numbered(0, 60, 2)
		var inS, inT []string
		for i, n := range numbers(0, 60) {
			if i%5 < 2 {
				msgs[i].Subject, inT = "t.a", append(inT, n)
			} else {
				inS = append(inS, n)
			}
		}
		r.put(msgs...)
		r.flush()
		r.wantStream(inS...)
		r.wantSame("stream T", payloads(r.server.Messages("T")), inT)
	})
}

func TestAMissingStreamHoldsUpItsLaneAlone(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		// The first message is acknowledged after the second is due for a retry.
		r.proxy.Delay(60 * time.Millisecond)
		r.run(Config{})
		ids := r.put(msg("1"), Message{Subject: "t.a"}, msg("2"))
		r.untilWaiting("lane default", ids[1], "t.a", "stream")
		r.put(Message{Subject: "s.a", Data: []byte("alarm"), Lane: UrgentLane})
		r.until("the alarm is sent", func(s Status) bool { return s.Sent == 2 })

		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := r.Flush(ctx); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), ids[1]) {
			t.Errorf("Flush: %v", err)
		}
		r.server.CreateStream(natstest.Stream{Name: "T", Subjects: []string{"t.>"}})
		r.flush()
		r.wantStream("1", "alarm", "2")
		if n := strings.Count(r.logged.String(), "a lane is stalled"); n != 1 {
			t.Errorf("the log tells of it %d times", n)
		}
	})
}

func TestAFullStreamIsAnOutageAndNothingOvertakes(t *testing.T) {
	bothPaths(t, func(t *testing.T, r *rig, slow bool) {
		r.restream(natstest.Stream{Slow: slow, Adjust: func(c *natsjs.StreamConfig) { c.MaxBytes, c.Discard = 20_000, natsjs.DiscardNew }})
		r.run(Config{})
		msgs := numbered(0, 200, 10)
		msgs[100] = padded("100", 15_000)
		ids := r.put(msgs...)
		r.untilWaiting(ids[100], "full")
		r.wantStream(numbers(0, 100)...)

		stream, err := r.server.JetStream().Stream(t.Context(), "S")
		r.must(err)
		cfg := stream.CachedInfo().Config
		cfg.MaxBytes = -1
		_, err = r.server.JetStream().UpdateStream(t.Context(), cfg)
		r.must(err)
		r.flush()
		r.wantStream(numbers(0, 200)...)
	})
}

// withUser makes a server on which the link has the given permissions.
func (r *rig) withUser(publish *server.SubjectPermission, s natstest.Stream) {
	r.useServer(natstest.Options{
		Client: []nats.Option{nats.UserInfo("admin", "admin")},
		Adjust: func(o *server.Options) {
			o.Users = []*server.User{
				{Username: "admin", Password: "admin"},
				{Username: "n1", Password: "secret", Permissions: &server.Permissions{Publish: publish}},
			}
		},
	}, s)
	r.options.User, r.options.Password = "n1", "secret"
}

func TestADeniedSubjectIsNamedAndAnOperatorCanParkItsMessage(t *testing.T) {
	bothPaths(t, func(t *testing.T, r *rig, slow bool) {
		r.withUser(&server.SubjectPermission{Deny: []string{"s.secret"}}, natstest.Stream{Slow: slow})
		r.run(Config{})
		msgs := numbered(0, 30, 2)
		msgs[20].Subject = "s.secret"
		ids := r.put(msgs...)
		r.untilWaiting(ids[20], "s.secret")
		r.must(r.Park(t.Context(), ids[20]))
		r.flush()
		r.wantStream(append(numbers(0, 20), numbers(21, 30)...)...)
		if s := r.status(); s.Dead != 1 || s.Sent != 29 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestBadCredentialsAreNamed(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.withUser(nil, natstest.Stream{})
		r.options.Password = "wrong"
		r.run(Config{})
		r.put(msg("1"))
		r.untilWaiting("the link is down", "uthorization")
	})
}

func TestAnAlarmPassesABacklogThatKeepsItsShare(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{Lanes: []Lane{{Name: "alarms", Urgent: true, Subjects: []string{"s.alarm"}}}})
		r.put(numbered(0, 20_000, 100)...)
		r.proxy.Rate(100_000)
		r.start()
		r.until("the backlog moves", func(s Status) bool { return s.Sent > 100 })
		r.put(Message{Subject: "s.alarm"})
		before := r.server.Count("S")
		r.until("the alarm is sent", func(s Status) bool { return s.Lanes[2].Sent == 1 })
		r.stop()
		for i, m := range r.server.Messages("S") {
			// The link carries some 450 a second.
			if m.Subject == "s.alarm" && i-before > 1500 {
				t.Errorf("the alarm waited behind %d messages", i-before)
			}
		}

		low := r.status().Lanes[0].Sent
		r.put(numbered(0, 10_000, 100, func(m *Message) { m.Subject = "s.alarm" })...)
		r.proxy.Rate(1_000_000)
		r.start()
		s := r.until("the alarms are half sent", func(s Status) bool { return s.Lanes[2].Sent > 5000 })
		if s.Lanes[0].Sent == low {
			t.Error("the lower lane starved")
		}
	})
}

func TestALaneThatIsNoLongerConfiguredDrains(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.open(Config{Lanes: []Lane{{Name: "old"}}})
		r.put(numbered(0, 3, 1, func(m *Message) { m.Lane = "old" })...)
		r.run(Config{Lanes: []Lane{{Name: "new"}}})
		r.flush()
		r.wantStream(numbers(0, 3)...)
	})
}
