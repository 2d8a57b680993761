package outbox

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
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
