package mqtt

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/mqtttest"
	"github.com/edgepost/edgepost/outbox"
)

const defaultQueue = "max_queued_messages 1000"

// inBothVersions runs test against a mosquitto, and against one that seems to
// speak only MQTT 3.1.1.
func inBothVersions(t *testing.T, test func(*site)) {
	t.Parallel()
	t.Run("5", func(t *testing.T) { onBothEngines(t, outbox.Config{}, test) })
	t.Run("3.1.1", func(t *testing.T) {
		onBothEngines(t, outbox.Config{}, func(s *site) {
			s.opts.Broker = s.broker.front(mqtttest.RefuseV5)
			test(s)
		})
	})
}

func TestARetainedValueThatChangedBackBehindAFullQueueIsEnqueued(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start(defaultQueue)
		s.broker.publish("door", 1, true, "closed")
		s.start()
		s.expect("closed")
		s.stop()
		s.broker.publish("door", 1, true, "open")
		s.broker.send(series(1100, 0, "other", false)...)
		s.broker.publish("door", 1, true, "closed")
		s.start()
		s.expect(slices.Concat([]string{"closed", "open"}, numbers(999), []string{"closed"})...)
		s.untilWarned("dropped about 102 messages")
		s.untilWarned("max_queued_messages")
	})
}

func TestARetainedValueThatChangedBackBehindAShortQueueIsEnqueued(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start("max_queued_messages 1")
		s.broker.publish("door", 1, true, "closed")
		s.start()
		s.expect("closed")
		s.stop()
		s.broker.publish("door", 1, true, "open", "closed")
		s.start()
		s.expect("closed", "open", "closed")
	})
}

func TestARetainedValueThatChangedBackWhileItsFilterWasOffIsEnqueued(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		restartWith := func(filter string) {
			s.stop()
			s.opts.Topics = []string{filter}
			s.start()
		}
		s.broker.start()
		s.broker.publish("door", 1, true, "closed")
		s.start()
		s.broker.publish("door", 1, true, "open")
		s.expect("closed", "open")
		restartWith("other")
		s.broker.publish("door", 1, true, "closed")
		restartWith("door")
		s.expect("closed", "open", "closed")
	})
}

func TestABacklogOfExactlyTheUsualLimitIsReported(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start(defaultQueue)
		s.start()
		s.stop()
		s.broker.send(series(1100, 0, "a", false)...)
		s.start()
		s.untilWarned("exactly 1000 messages")
		s.untilWarned("max_queued_messages")
	})
}

func TestThousandsOfRetainedTopicsAllArriveOnce(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start(defaultQueue)
		s.broker.send(series(3000, 0, "r", true)...)
		s.start()
		s.untilEnqueued(3000)
		s.stop()
		s.start()
		until(s.T, "all are skipped", func() bool { return s.bridge.Status().Skipped >= 3000 })
		if status := s.bridge.Status(); status.Enqueued != 0 || len(status.Warnings) > 0 {
			s.Errorf("after a restart the status is %+v", status)
		}
	})
}

func TestRetainedTopicsThatAnOldBrokerCannotQueueAreReported(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.opts.Broker = s.broker.front(mqtttest.RefuseV5)
		s.broker.start(defaultQueue)
		s.broker.send(series(1200, 0, "r", true)...)
		s.start()
		s.untilWarned("may have dropped more")
		missing := 1200 - s.bridge.Status().Enqueued
		s.broker.publish("a", 1, false, "next")
		s.untilWarned(fmt.Sprintf("dropped about %d messages", missing))
	})
}

func TestRetainedMessagesDoNotVieWithTheBacklogForTheQueue(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start(defaultQueue)
		s.start()
		s.stop()
		s.broker.send(series(1000, 0, "a", false)...)
		s.broker.send(series(627, 0, "r", true)...)
		s.start()
		s.untilEnqueued(1627)
		s.expect(slices.Concat(numbers(1000), numbers(627))...)
	})
}

// These are more than the read-ahead, the sockets and mosquitto's queue of
// packets hold together.
const floodCount, floodSize = 3000, 10_000

func TestWhatPiledUpBehindAFullSocketComesInOrder(t *testing.T) {
	for name, followers := range map[string][]string{"at the end": nil, "before a later message": {"later"}} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, outbox.Config{}, func(s *site) {
				s.broker.start(defaultQueue)
				s.start()
				s.failing.Store(true)
				s.broker.send(series(floodCount, floodSize, "a", false)...)
				s.untilError("max_queued_messages")
				s.failing.Store(false)
				s.untilEnqueued(1000)
				s.broker.publish("a", 1, false, followers...)
				want := slices.Concat(numbers(floodCount), followers)
				s.untilEnqueued(uint64(len(want)))
				if status := s.bridge.Status(); !slices.Equal(s.payloads(), want) || status.Dropped > 0 || status.State != "up" {
					s.Errorf("some are out of order, or reported as dropped: %+v", status)
				}
			})
		})
	}
}

func TestAFloodAtQoS0IsReported(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start(defaultQueue)
		s.start()
		s.failing.Store(true)
		flood := series(2000, 5000, "a", false)
		for _, m := range flood {
			m.QoS = 0
		}
		s.broker.send(flood...)
		s.untilError("permission")
		s.failing.Store(false)
		s.untilWarned("at QoS 0 came faster")
	})
}

func TestARetainedChangeThatWasDroppedWhileConnectedIsFetched(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.opts.Broker = s.broker.front(mqtttest.RefuseV5)
		s.broker.start("max_queued_messages 10")
		s.start()
		s.failing.Store(true)
		s.broker.publish("a", 1, false, numbers(80)...)
		s.broker.publish("door", 1, true, "open")
		s.failing.Store(false)
		s.untilEnqueued(30)
		s.broker.publish("a", 1, false, "next")
		until(s.T, "the door's value has come", func() bool { return slices.Contains(s.payloads(), "open") })
		const published, fetched = 82, 1
		s.untilWarned(fmt.Sprintf("dropped about %d messages", published+fetched-len(s.payloads())))
	})
}

func TestAHugeMessageIsADeadLetterOfItsStartAndTheNextGoesOn(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start()
		s.start()
		s.broker.publish("cam/1", 1, true, strings.Repeat("x", 3_000_000))
		s.broker.publish("a", 1, false, "next")
		s.expect("next")
		s.stop()
		dead := s.records(outbox.Dead)
		if len(dead) != 1 || len(dead[0].Data) != 256 || dead[0].Headers["Mqtt-Topic"] != "cam/1" || !strings.Contains(dead[0].Error, "3000000 bytes") {
			s.Fatalf("the dead letters are %.100v", dead)
		}
		if s.bridge.Status().Oversized != 1 || !strings.Contains(s.logs.String(), "topic=cam/1 bytes=3000000") {
			s.Errorf("the status is %+v, and the log %s", s.bridge.Status(), &s.logs)
		}
		if s.outbox.RetryDead(s.Context(), dead[0].ID) == nil {
			s.Error("a retry sent the start as if it were the message")
		}
		s.start()
		until(s.T, "its retained copy is skipped", func() bool { return s.bridge.Status().Skipped == 1 })
	})
}
