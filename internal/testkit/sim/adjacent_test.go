package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/edgepost/edgepost/outbox"
)

// playAdjacent is play with nodes that connect to the broker itself.
func playAdjacent(t *testing.T, direct func(scene)) {
	t.Helper()
	playPlan(t, plan{adjacent: true, findsOwn: true}, outbox.Config{}, direct)
}

func (s scene) trickle(n int, every time.Duration) {
	for range n {
		s.begin(sized(140, "", ""))
		s.world.pass(every)
	}
}

func (s *scene) crash() {
	s.kill()
	s.machine.boot()
	s.process = s.machine.up
}

func (s scene) goOffline() {
	s.machine.offline = true
	s.link.cut()
	s.world.pass(time.Second)
}

func (s scene) wantOffered(most int) {
	if s.stream.offered > most {
		s.world.failf("the stream was offered %d messages, and should be offered at most %d", s.stream.offered, most)
	}
}

func TestATrickleAddsFewCommitsAndIsConfirmedAllTheSame(t *testing.T) {
	t.Parallel()
	for _, every := range []time.Duration{time.Second, 10 * time.Second, time.Minute} {
		playAdjacent(t, func(s scene) {
			const n = 300
			before := s.machine.commits
			s.trickle(n, every)
			if extra := s.machine.commits - before - n; extra > n/10 {
				s.world.failf("a reading every %v took %d commits more than its own", every, extra)
			}
			if every > time.Second && s.status().Outbox.History < n/2 {
				s.world.failf("a reading every %v left %+v", every, s.status().Outbox.Counts)
			}
			s.world.pass(3 * time.Minute)
			if st := s.status().Outbox; st.Unconfirmed > 0 {
				s.world.failf("a sync wait after the last reading there are %+v", st.Counts)
			}
		})
	}
}

func TestATrickleDeletesOldHistoryWithItsCheckpoints(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		const hour, checkpoints = 60, 4
		s.trickle(4*hour, time.Minute)
		before := s.machine.commits
		s.trickle(5*hour, time.Minute)
		if extra := s.machine.commits - before - 5*hour; extra > 5*checkpoints {
			s.world.failf("five hours took %d commits more than their own", extra)
		}
		if st := s.status().Outbox; st.History > 4*hour {
			s.world.failf("three hours of history are %+v", st.Counts)
		}
	})
}

func TestATrickleStaysSentWhenItsLinkBreaks(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.trickle(5, time.Minute)
		s.send(sized(0, outbox.UrgentLane, ""))
		s.goOffline()
		s.crash()
		if st := s.status().Outbox; st.Pending > 0 {
			s.world.failf("offline, it counts %+v", st.Counts)
		}
		s.world.mend()
		s.world.pass(time.Minute)
		s.wantOffered(6)
	})
}

func TestWhatWasAnchoredAtABreakIsSentAgainIfTheBrokerLostIt(t *testing.T) {
	t.Parallel()
	for keep := range 5 {
		playAdjacent(t, func(s scene) {
			s.trickle(5, time.Second)
			s.powerCut(keep)
			s.world.broker.storeForeign(s.stream, 9)
		})
	}
}

func TestAnAnchorFromABreakDoesNotHideTheLossOfTheOneBefore(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.trickle(2, time.Second)
		s.flush(nil)
		s.world.pass(time.Second)
		s.hubRestarts(0, 9)
		s.send(plain())
		s.link.cut()
	})
}

func TestAStreamThatGoesBackUnderATrickleIsHealedAtOnce(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.trickle(5, time.Second)
		s.hubRestarts(2, 0)
		s.trickle(1, time.Second)
		if len(s.stream.messages) != 6 {
			s.world.failf("the stream has %d messages", len(s.stream.messages))
		}
	})
}

func TestAfterACrashNothingIsSentTwice(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.trickle(10, time.Minute)
		s.crash()
		s.trickle(1, time.Minute)
		s.wantOffered(11)
	})
}

func TestALinkThatKeepsBreakingCarriesEachMessageOnce(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.machine.tripsPerSession = 8
		s.begin(slices.Repeat([]outbox.Message{plain()}, 500)...)
		s.world.pass(20 * time.Minute)
		if len(s.stream.messages) != 500 {
			s.world.failf("the stream has %d messages", len(s.stream.messages))
		}
		s.wantOffered(500)
	})
}

func TestTwoLanesGetThroughALinkThatKeepsBreaking(t *testing.T) {
	t.Parallel()
	for _, p := range []plan{{}, {adjacent: true}, {adjacent: true, findsOwn: true}} {
		playPlan(t, p, outbox.Config{}, func(s scene) {
			s.machine.tripsPerSession = 12
			s.begin(slices.Repeat([]outbox.Message{plain(), sized(0, "bulk", "")}, 200)...)
			s.world.pass(20 * time.Minute)
			if len(s.stream.messages) < 400 {
				s.world.failf("the stream has %d messages", len(s.stream.messages))
			}
			s.wantOffered(1600)
		})
	}
}

func TestADeadLetterThatIsPutBackIsNotTakenForSent(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.send(plain())
		s.goOffline()
		s.send(plain(), plain())
		s.command(s.park, 1)
		s.world.mend()
		s.world.pass(time.Second)
		s.machine.offline = true
		s.crash()
		s.command(s.retry, 1)
	})
}

func TestAGapThatIsBeingHealedIsNotTakenForSent(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.trickle(1, time.Second)
		s.flush(nil)
		s.trickle(3, time.Second)
		s.flush(nil)
		s.world.pass(time.Second)
		s.hubRestarts(1, 0)
		s.begin(plain())
		s.until(func() bool { return s.status().Outbox.Pending == 4 }) // the loss is stored
		s.crash()
	})
}

func TestABacklogIsConfirmedOnTimeThoughATrickleFollows(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.send(slices.Repeat([]outbox.Message{sized(1000, "", "")}, 100)...)
		s.flush(nil)
		s.world.pass(time.Second)
		s.trickle(4, time.Minute)
		if st := s.status().Outbox; st.History < 100 {
			s.world.failf("after more than a sync wait there are %+v", st.Counts)
		}
	})
}

func TestOneStreamDoesNotVouchForWhatALaneSentToAnother(t *testing.T) {
	t.Parallel()
	playPlan(t, plan{adjacent: true, findsOwn: true, streams: 2}, outbox.Config{}, func(s scene) {
		other := plain()
		other.Subject = "b.ours"
		s.send(plain(), other)
		s.flush(nil)
		s.world.pass(time.Second)
		s.send(plain(), other, plain())
		s.kill()
		s.world.lose(s.world.broker.streams[1], 1, false)
		s.machine.boot()
	})
}

func TestProgressThatIsSavedAgainAfterACommitInDoubtCountsOnce(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		for range 12 {
			s.send(plain(), plain())
			s.world.plan.odds = map[fault]int{doubtfulCommit: 1}
			s.stopping = true
			s.stop()
			s.world.pass(5 * time.Second)
			s.world.plan.odds = nil
			s.crash()
		}
	})
}

func TestAMessageThatWasSentAfterALossDoesNotHideItFromTheReport(t *testing.T) {
	t.Parallel()
	playAdjacent(t, func(s scene) {
		s.trickle(2, time.Second)
		s.world.pass(5 * time.Hour) // History no longer has them.
		s.world.lose(s.stream, 0, true)
		s.world.pass(time.Minute)
		s.world.broker.storeForeign(s.stream, 5)
		s.send(plain(), plain(), plain())
		s.goOffline()
		s.world.lose(s.stream, 7, false)
	})
}
