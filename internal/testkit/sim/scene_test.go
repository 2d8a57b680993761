package sim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
)

// scene is a world with no chance faults, which a test directs. Scenes hold on
// to what seeds have found, since any change gives a seed another meaning.
type scene struct {
	*process // the one sender
	stream   *stream
}

// play has direct bring a world about, which is then judged like any other.
func play(t *testing.T, cfg outbox.Config, direct func(scene)) {
	t.Helper()
	playPlan(t, plan{}, cfg, direct)
}

func playPlan(t *testing.T, p plan, cfg outbox.Config, direct func(scene)) {
	t.Helper()
	cfg.SyncWait, cfg.HistoryAge, cfg.Lanes = 3*time.Minute, 3*time.Hour, []outbox.Lane{{Name: "bulk"}}
	synctest.Test(t, func(t *testing.T) {
		p.senders, p.streams, p.outbox, p.route = 1, max(p.streams, 1), cfg, inbox.Route{Name: "all"}
		w := newWorld(p, rand.New(rand.NewPCG(1, 1)), options{tracing: true})
		w.pass(time.Second)
		direct(scene{w.senders[0].up, w.broker.streams[0]})
		if r := w.finish(); r.err() != nil {
			t.Errorf("%s\n%v", strings.Join(r.lines, "\n"), r.err())
		}
	})
}

func sized(size int, lane, key string) outbox.Message {
	return outbox.Message{Subject: "a.ours", Data: make([]byte, size), Lane: cmp.Or(lane, outbox.DefaultLane), Key: key}
}

func plain() outbox.Message { return sized(0, "", "") }

func (s scene) begin(messages ...outbox.Message) { s.transact(s.db.Update, false, messages) }

// send commits messages, and gives the relay a moment.
func (s scene) send(messages ...outbox.Message) {
	s.begin(messages...)
	s.world.pass(100 * time.Millisecond)
}

// until runs the world up to the first moment at which ok holds.
func (s scene) until(ok func() bool) {
	for end := time.Now().Add(time.Minute); !ok(); {
		if !time.Now().Before(end) {
			s.world.failf("the scene never reaches its moment")
			return
		}
		if !s.world.step() {
			s.world.scheduler.doze(end)
		}
	}
}

func (s scene) untilAnchoring() {
	s.until(func() bool {
		return slices.ContainsFunc(s.world.scheduler.runnable(), func(c *call) bool { return c.what == "anchor" })
	})
}

// command runs an operator's command on the nth message.
func (s scene) command(do func(*outbox.Outbox[*tx], string) error, n int) {
	s.operate(func() error {
		if err := do(s.node.Outbox(), s.machine.messages[n].ID); err != nil {
			s.world.failf("a command on message %d: %w", n, err)
		}
		return nil
	})
	s.world.pass(100 * time.Millisecond)
}

func (s scene) retry(o *outbox.Outbox[*tx], id string) error { return o.RetryDead(s.ctx, id) }
func (s scene) park(o *outbox.Outbox[*tx], id string) error  { return o.Park(s.ctx, id) }

func (s scene) replay(o *outbox.Outbox[*tx], id string) error {
	_, err := o.Replay(s.ctx, outbox.Query{First: id})
	return err
}

// hubRestarts loses all but keep messages and breaks no connection. Others
// have published by the time that any call goes on.
func (s scene) hubRestarts(keep, others int) {
	s.world.lose(s.stream, keep, true)
	time.Sleep(restartTime)
	s.world.broker.storeForeign(s.stream, others)
}

func (s scene) powerCut(keep int) {
	s.world.cutAll()
	s.world.lose(s.stream, keep, false)
}

func TestALossBetweenAcknowledgementAndAnchorIsNoticed(t *testing.T) {
	t.Parallel()
	for _, others := range []int{0, 3} {
		play(t, outbox.Config{}, func(s scene) {
			s.begin(plain())
			s.untilAnchoring()
			s.hubRestarts(0, others)
			s.world.pass(time.Second)
			s.world.broker.storeForeign(s.stream, 3)
		})
	}
}

func TestANewAnchorDoesNotHideTheLossOfAnOldOne(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{}, func(s scene) {
		s.send(plain())
		// Its failure leaves the relay to anchor at the end of the stream.
		s.stream.maxSize = 100
		s.begin(plain(), sized(200, "", ""))
		s.untilAnchoring()
		s.hubRestarts(0, 3)
	})
}

func TestALossInTheMiddleOfABatchIsNoticed(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{}, func(s scene) {
		s.begin(slices.Repeat([]outbox.Message{plain()}, 50)...)
		s.until(func() bool { return s.status().Outbox.Sent > 0 })
		s.hubRestarts(0, 0)
	})
}

func TestALossBetweenTwoBatchesOfOneCheckpointIsNoticed(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{Rate: 1 << 20}, func(s scene) {
		for range 12 { // more than the burst of checkpoints
			s.send(plain())
		}
		s.hubRestarts(11, 1)
		s.send(plain())
	})
}

func TestAResendDoesNotMoveTheAnchorBack(t *testing.T) {
	t.Parallel()
	for _, earlier := range []int{0, 12} { // with and without a checkpoint in between
		play(t, outbox.Config{Rate: 100}, func(s scene) {
			for range earlier {
				s.send(plain())
				s.world.pass(2 * time.Second)
			}
			s.begin(plain())
			s.untilAnchoring()
			kept := len(s.stream.messages)
			s.machine.offline = true
			s.link.cut()
			s.send(sized(0, outbox.UrgentLane, ""))
			s.world.mend()
			s.world.pass(90 * time.Second)
			s.powerCut(kept)
		})
	}
}

func TestAStreamThatEndsInAMessageMayLackAnEarlierOne(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{}, func(s scene) {
		s.send(plain())
		s.hubRestarts(0, 0)
		s.send(plain())
		s.world.pass(time.Second) // the first comes late, and is lost once more
		s.powerCut(1)
	})
}

func TestADropAfterTheLastSurvivorIsNotReportedAsMissing(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{Quota: 6000}, func(s scene) {
		stale := sized(0, "", "k")
		stale.KeepLatest = true
		s.send(sized(2700, "", ""), stale, stale)
		s.world.pass(10 * time.Minute)
		s.machine.offline = true
		s.link.cut()
		s.send(sized(4000, "bulk", "")) // takes the room of the first
		s.world.lose(s.stream, 1, false)
	})
}

func TestARetriedDeadLetterKeepsItsPlaceInItsKeyAfterALoss(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{}, func(s scene) {
		s.stream.maxSize = 100
		s.send(sized(0, "", "k"), sized(200, "", "k"), plain())
		s.stream.maxSize = 0
		s.command(s.retry, 1)
		s.send(sized(0, "", "k"))
		s.powerCut(0)
	})
}

func TestADeadLetterThatIsParkedAgainStaysAheadOfItsKey(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{}, func(s scene) {
		s.stream.maxSize = 100
		s.send(sized(200, "", "k"), sized(0, "", "k"), plain())
		s.stream.maxSize, s.machine.offline = 0, true
		s.link.cut()
		s.command(s.retry, 0)
		s.command(s.park, 0)
		s.command(s.retry, 0)
	})
}

func TestAReplayThatOutlivesItsSeriesCanBeRetried(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{}, func(s scene) {
		s.send(sized(200, "", ""))
		s.kill()
		s.machine.boot()
		s.process = s.machine.up
		s.send(plain())
		s.world.pass(2 * time.Hour)
		s.command(s.replay, 0)
		s.world.pass(2 * time.Hour) // history keeps only the copies
		s.stream.maxSize = 100
		s.powerCut(2)
		s.world.pass(time.Minute)
	})
}

func TestRoomMadeByARolledBackTransactionIsNotUsed(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{Quota: 6000}, func(s scene) {
		s.send(sized(0, "bulk", ""), sized(2700, "", ""), sized(2700, "", ""))
		s.world.pass(10 * time.Minute)
		s.transact(s.db.Update, true, []outbox.Message{sized(500, "", ""), plain()})
		s.world.pass(time.Second)
		s.send(sized(1500, "bulk", ""))
		s.audit()
	})
}

func TestRoomTakenByAReplayIsNotUsedAgain(t *testing.T) {
	t.Parallel()
	play(t, outbox.Config{Quota: 6000}, func(s scene) {
		s.send(sized(2500, "", ""))
		s.command(s.replay, 0)
		s.send(sized(2500, "", ""))
		s.audit()
	})
}
