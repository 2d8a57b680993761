package outbox

import (
	"context"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

// trickle commits each number once the stream has the one before.
func (r *rig) trickle(first, end int) {
	for n := first; n < end; n++ {
		before := r.server.Count("S")
		r.put(numbered(n, n+1, 4)...)
		wait.Until(r.t, "the stream has it", func() bool { return r.server.Count("S") > before })
	}
	r.until("all is acknowledged", func(s Status) bool { return s.Pending == 0 })
}

func TestABacklogGoesOnFromWhereACutLeftIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		// The stream forgets IDs at once, so that it stores any repeat.
		r.restream(natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.Duplicates = 100 * time.Millisecond }})
		r.run(Config{})
		r.sendAll(0, 10)
		r.proxy.Delay(20 * time.Millisecond)
		r.proxy.Ration(60_000)
		r.put(numbered(10, 2000, 100)...)
		r.flush()
		r.wantStream(numbers(0, 2000)...)
		if n := r.proxy.Connections(); n < 4 {
			t.Errorf("it took only %d connections", n)
		}
	})
}

func TestATrickleThatNoCheckpointCoversIsSentAgainAfterARollback(t *testing.T) {
	eachEngine(t, func(_ *testing.T, r *rig) {
		r.run(Config{})
		r.trickle(0, 3)
		backup := r.server.Snapshot()
		r.trickle(3, 8)

		r.proxy.Refuse()
		r.server.Restore(backup)
		want := numbers(0, 3)
		for range 10 {
			r.server.Publish(transport.Message{Subject: "s.other", Data: []byte("other")})
			want = append(want, "other")
		}
		r.put(numbered(8, 9, 4)...)
		r.proxy.Accept()
		r.flush()
		r.wantStream(append(want, numbers(3, 9)...)...)
	})
}

func TestATrickleIsSavedThoughItsLinkHasFallenSilent(t *testing.T) {
	for name, save := range map[string]func(context.Context, *rig){
		"flush": func(ctx context.Context, r *rig) { r.must(r.Flush(ctx)) },
		"operator": func(ctx context.Context, r *rig) {
			r.must(r.control.lockForOperator(ctx))
			r.control.unlockForOperator()
		},
		"stop": func(context.Context, *rig) {},
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				r.options.StallTimeout = time.Hour
				r.run(Config{})
				r.trickle(0, 3)
				r.proxy.Blackhole()
				time.Sleep(staleAcks)
				save(wait.Context(t), r)
				r.open(Config{})
				if s := r.status(); s.Pending != 0 || s.Unconfirmed != 3 {
					t.Errorf("after a restart there are %+v", s.Counts)
				}
			})
		})
	}
}

func TestAGapThatAFailedBatchLeftIsNotTakenForSent(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		limit := func(n int64) {
			cfg := natsjs.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowBatchPublish: true, MaxMsgs: n, Discard: natsjs.DiscardNew}
			_, err := r.server.JetStream().UpdateStream(t.Context(), cfg)
			r.must(err)
		}
		limit(1)
		r.run(Config{})
		r.sendAll(0, 1)
		ids := r.put(numbered(1, 3, 4)...)
		r.untilWaiting("is full")
		r.stop()

		// At the brim of an account, a server can refuse one message and store the next.
		limit(-1)
		r.server.Publish(transport.Message{Subject: "s.a", Data: []byte("2"), Headers: map[string]string{wire.ID: ids[1]}})
		r.run(Config{})
		r.flush()
		r.wantStream("0", "2", "1")
	})
}
