package mqtt

import (
	"fmt"
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/edgepost/edgepost/app/internal/bridge"
	out "github.com/edgepost/edgepost/app/internal/bridge/mqtt"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/app/internal/mqtt/echo"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/mqtttest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

// deliver sends messages as a route of the site's node does, unless opts say otherwise.
func (s *site) deliver(opts out.Options, batch ...inbox.Message) error {
	if opts.Endpoint.URL == "" {
		opts.Endpoint.URL = s.opts.Broker
	}
	if opts.Node == "" {
		opts.Node, opts.Announce = "n1", s.bridge.Await
	}
	to := must(out.New(opts))
	defer to.Close()
	return to.Deliver(wait.Context(s.T), batch)
}

func commands(subject string, payloads ...string) (batch []inbox.Message) {
	for i, p := range payloads {
		batch = append(batch, inbox.Message{Subject: subject, Data: []byte(p), IdempotencyKey: fmt.Sprint(subject, p, i)})
	}
	return batch
}

func TestTheNodesOwnMessagesStayOutAndADevicesEqualOnesComeIn(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start()
		s.start()
		check(s.deliver(out.Options{}, commands("lamp", slices.Repeat([]string{"on"}, 2*maxAwaited)...)...))
		s.broker.publish("lamp", 1, false, "on", "end")
		s.expect("on", "end")
		until(s.T, "all are counted", func() bool { return s.bridge.Status().Echoes == 2*maxAwaited })
	})
}

func TestOwnMessagesStayOutWhenTheSessionOrTheirRetentionBringsThemAfterARestart(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start()
		s.start()
		check(s.deliver(out.Options{Retain: true}, commands("lamp", "on")...))
		s.broker.publish("lamp", 1, false, "reading")
		s.expect("reading")
		s.stop()
		check(s.deliver(out.Options{}, commands("valve", "queued")...))
		s.start()
		s.broker.publish("valve", 1, false, "queued", "end")
		s.expect("reading", "queued", "end")
	})
}

func TestAMessageToAnotherBrokerHidesNoneOfADevices(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start()
		s.start()
		other := newMosquitto(s.T)
		other.start()
		for _, url := range []string{other.address, other.front(mqtttest.RefuseV5)} {
			check(s.deliver(out.Options{Endpoint: bridge.Endpoint{URL: url}}, commands("lamp", "on")...))
		}
		s.broker.publish("lamp", 1, false, "on", "end")
		s.expect("on", "end")
	})
}

func TestAMarkHoldsOnlyForItsMessageAndItsNodes(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		hub := out.Options{Node: "hub"}
		check(s.deliver(hub, commands("a", "from another node")...))
		mark := echo.Mark(&client.Publication{Topic: "a", Payload: []byte("command")}, []string{"n1"})
		s.broker.send(&packets.Publish{Topic: "a", QoS: 1, Payload: []byte("a reply with the command's properties"),
			Properties: &packets.Properties{User: []packets.User{{Key: mark.Name, Value: mark.Value}}}})

		// The hub passes on what this node took in, and then what another took from that.
		reading := inbox.Message{Subject: "n1.a", Sender: "n1", Headers: map[string]string{topicHeader: "a"}}
		check(s.deliver(hub, reading))
		passed := echo.Mark(&client.Publication{Topic: "n1/a"}, []string{"hub", "n1"})
		reading.Sender = "n2"
		reading.Headers, _ = headersOf(&client.Message{Topic: "n1/a", Properties: []client.Property{passed}}, 1<<20)
		check(s.deliver(hub, reading))
		s.broker.publish("a", 1, false, "end")
		s.expect("from another node", "a reply with the command's properties", "end")
	})
}

func TestAnOwnMessageThatNeverComesBackIsForgottenAndHoldsTheRouteUntilThen(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		copies := make([]echo.Copy, maxAwaited)
		for i := range copies {
			copies[i] = echo.Copy{Topic: "lamp", Digest: echo.Sent(&client.Publication{Topic: "lamp", Payload: []byte("on")}), Attempt: fmt.Sprint(i)}
		}
		check(s.bridge.Await(s.Context(), s.bridge.broker, copies))
		check(s.bridge.sink.sweep(s.Context()))
		if must(s.bridge.sink.await(s.Context(), copies[:1])) {
			s.Error("a full list took another message")
		}
		check(s.bridge.sink.sweep(s.Context()))
		s.broker.publish("lamp", 1, false, "on")
		s.expect("on")
		commits := s.commits.Load()
		check(s.bridge.sink.sweep(s.Context()))
		if s.commits.Load() != commits {
			s.Error("a sweep of nothing wrote to the store")
		}
	})
}

func TestADevicesRetainedValueThatReplacedTheNodesOwnUnheardComesIn(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start()
		s.start()
		s.broker.publish("lamp", 0, true, "off")
		s.expect("off")
		check(s.deliver(out.Options{Retain: true}, slices.Concat(commands("lamp", "on"), commands("valve", "open", "shut"))...))
		until(s.T, "all have come back", func() bool { return s.bridge.Status().Echoes == 3 })
		s.stop()
		// A session queues neither.
		s.broker.publish("lamp", 0, true, "off")
		s.broker.publish("valve", 0, true, "open")
		s.start()
		s.broker.publish("last", 1, false, "end")
		until(s.T, "the last has come", func() bool { return slices.Contains(s.payloads(), "end") })
		if got := slices.Sorted(slices.Values(s.payloads())); !slices.Equal(got, []string{"end", "off", "off", "open"}) {
			s.Errorf("the outbox has %q", got)
		}
	})
}

func TestWhatWentOutWhileTheBrokerHadNoSessionHidesNothingAndStaysOut(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start()
		s.start()
		s.stop()
		s.broker.stop()
		s.broker.start()
		check(s.deliver(out.Options{}, commands("valve", "open")...))
		check(s.deliver(out.Options{Retain: true}, commands("lamp", "on", "off")...))
		s.start()
		s.broker.publish("valve", 1, false, "open")
		s.broker.publish("lamp", 1, false, "on", "end")
		s.expect("open", "on", "end")
	})
}
