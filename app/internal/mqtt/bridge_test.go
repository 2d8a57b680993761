package mqtt

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/outbox"
)

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(i))
	}
	return all
}

func TestAMessageKeepsItsPayloadAndTopic(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.opts.Prefix = "mqtt"
		s.broker.start()
		s.start()
		s.broker.publish("room 1//v1.2", 1, false, "\x00\xff")
		s.broker.publish("a/b ", 2, false, "two")
		s.expect("\x00\xff", "two")
		s.broker.publish("a", 0, false, "")
		s.expect("\x00\xff", "two", "")
		got := s.records(outbox.Pending)
		if got[0].Subject != "mqtt.room%201.%.v1%2E2" || !maps.Equal(got[0].Headers, map[string]string{"Mqtt-Topic": "room 1//v1.2"}) {
			s.Errorf("got %s with %q", got[0].Subject, got[0].Headers)
		}
		if !maps.Equal(got[1].Headers, map[string]string{"Mqtt-Topic-Escaped": "a%2Fb%20"}) {
			s.Errorf("a topic that ends with a space gave %q", got[1].Headers)
		}
	})
}

func TestTheBacklogOfAStoppedNodeComesInOrderInSharedCommits(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		s.stop()
		s.broker.publish("a", 1, false, numbers(500)...)
		s.commits.Store(0)
		s.start()
		s.expect(numbers(500)...)
		if n := s.commits.Load(); n > 250 {
			s.Errorf("500 messages took %d commits", n)
		}
	})
}

func TestAMessageWhoseCommitFailedIsNotAcknowledged(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		s.failing.Store(true)
		s.broker.publish("a", 1, false, numbers(30)...)
		s.untilError("permission")
		s.stop()
		s.expect()
		s.failing.Store(false)
		s.start()
		s.expect(numbers(30)...)
	})
}

func TestAFullOutboxHoldsMessagesBackAndLosesNone(t *testing.T) {
	onBothEngines(t, outbox.Config{Quota: 4000, SyncWait: -1}, func(s *site) {
		s.broker.start()
		s.start()
		s.broker.publish("a", 1, false, numbers(120)...)
		s.untilError("full")
		s.hub.CreateStream(natstest.Stream{Name: "A", Subjects: []string{"a"}})
		s.relay()
		until(s.T, "all have come", func() bool { return s.hub.Count("A") >= 120 })
		var got []string
		for _, m := range s.hub.Messages("A") {
			got = append(got, string(m.Data))
		}
		if !slices.Equal(got, numbers(120)) {
			s.Errorf("got %q", got)
		}
	})
}

func TestAMessageThatCanNeverBeEnqueuedIsADeadLetter(t *testing.T) {
	onBothEngines(t, outbox.Config{MaxMessageSize: 5000, Quota: 100_000}, func(s *site) {
		s.broker.start()
		s.start()
		large := strings.Repeat("x", 6000)
		s.broker.publish("a", 1, false, large, strings.Repeat("y", 200_000))
		s.broker.publish(strings.Repeat("t", 2000), 1, false, "long topic")
		s.broker.publish("a", 1, false, "after")
		s.expect("after")
		dead := s.records(outbox.Dead)
		if len(dead) != 3 || string(dead[0].Data) != large || !strings.Contains(dead[1].Error, "only the start") || string(dead[2].Data) != "long topic" {
			s.Errorf("there are %d dead letters: %.60v", len(dead), dead)
		}
	})
}

func TestARetainedMessageIsEnqueuedAtFirstAndWhenItHasChanged(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		// restart stops the bridge while meanwhile runs, and then waits for the
		// broker's retained copy to be found a repeat.
		restart := func(meanwhile func()) {
			s.stop()
			meanwhile()
			s.start()
			until(s.T, "the copy is skipped", func() bool { return s.bridge.Status().Skipped == 1 })
		}
		s.broker.start()
		s.broker.publish("door", 1, true, "shut")
		s.start()
		s.expect("shut")
		if h := s.records(outbox.Pending)[0].Headers; h["Mqtt-Retained"] != "1" {
			s.Errorf("its headers are %q", h)
		}
		restart(func() {})
		s.broker.publish("door", 1, false, "knock", "knock")
		s.expect("shut", "knock", "knock")
		restart(func() {})
		s.broker.publish("door", 1, true, "open")
		s.expect("shut", "knock", "knock", "open")
		restart(func() {})
		restart(func() { s.broker.publish("door", 1, true, "ajar") })
		restart(func() {
			s.broker.stop()
			s.broker.start()
			s.broker.publish("door", 1, true, "ajar")
		})
		s.expect("shut", "knock", "knock", "open", "ajar")
	})
}

func TestARetainedMessageThatChangedBackUnheardIsEnqueued(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.broker.publish("door", 0, true, "shut")
		s.start()
		s.broker.publish("door", 0, true, "open")
		s.expect("shut", "open")
		s.stop()
		s.broker.publish("door", 0, true, "shut")
		s.start()
		s.expect("shut", "open", "shut")
	})
}

func TestTheBridgeWaitsForItsBrokerAndOutlivesIt(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.run()
		for _, want := range [][]string{{"1"}, {"1", "2"}} {
			s.untilError("refused")
			s.broker.start()
			s.untilUp()
			s.broker.publish("a", 1, false, want[len(want)-1])
			s.expect(want...)
			s.broker.stop()
		}
	})
}

func TestOverlappingFiltersGiveOneMessage(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.opts.Topics = []string{"a/#", "a/b", "+/b", "a/#"}
		s.broker.start()
		s.broker.publish("a/b", 1, true, "retained")
		s.start()
		s.broker.publish("a/b", 1, false, "live", "end")
		s.expect("retained", "live", "end")
	})
}

func TestAFilterThatWasRemovedLeavesTheSession(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.opts.Topics = []string{"old", "kept"}
		s.broker.start()
		s.start()
		s.stop()
		s.opts.Topics = []string{"kept", "new"}
		s.start()
		for _, topic := range []string{"old", "kept", "new"} {
			s.broker.publish(topic, 1, false, topic)
		}
		s.expect("kept", "new")
	})
}
