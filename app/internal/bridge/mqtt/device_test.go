package mqtt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// patient is a reply-timeout that no test waits for. Tests call runOut instead.
const patient = 20 * time.Second

func (s *site) commander(topic string) *Destination {
	return s.open(Options{Topic: topic, ReplyTopic: "{subject}/ack", ReplyTimeout: patient})
}

// start delivers in the background. The function that it returns waits for the outcomes.
func (s *site) start(d *Destination, batch ...inbox.Message) func() []string {
	outcomes := make(chan []string, 1)
	go func() { outcomes <- s.deliver(d, batch...) }()
	return func() []string { return <-outcomes }
}

// when calls then, under the lock, once a device's latest command is at a stage.
func (s *site) when(d *Destination, replyTopic string, at stage, then func(*device)) {
	s.Helper()
	wait.Until(s.T, fmt.Sprint("the command for ", replyTopic, " is at stage ", at), func() bool {
		d.traffic.mu.Lock()
		defer d.traffic.mu.Unlock()
		dev := d.traffic.devices[replyTopic]
		there := dev != nil && dev.latest != nil && dev.latest.stage == at
		if there {
			then(dev)
		}
		return there
	})
}

// runOut ends the wait for a reply. It never returns if something has counted as one.
func (s *site) runOut(d *Destination, replyTopic string) {
	s.Helper()
	s.when(d, replyTopic, accepted, func(dev *device) { dev.latest.due = time.Now() })
	d.traffic.signal()
}

// sync returns once d has read all that the broker has sent it so far.
func (s *site) sync(d *Destination) {
	must(d.conn.client.Unsubscribe(wait.Context(s.T), "nothing"))
}

func replyPlainly(p *peer, m *client.Message) {
	if !strings.HasPrefix(m.Topic, "silent") {
		p.send(client.Publication{Topic: strings.TrimSuffix(m.Topic, "/set") + "/ack", Payload: []byte("ok"), Retain: true})
	}
}

func TestASilentDeviceFailsItsCommandAndHoldsUpNoOther(t *testing.T) {
	inBothVersions(t, func(s *site) {
		devices, d := s.peer("+/set", replyPlainly), s.commander("{subject}/set")
		outcomes := s.start(d, message("silent", "k", "1"), message("pump", "", "2"), message("silent", "", "3"), message("pump", "k", "4"), message("pump", "", "5"))
		s.when(d, "pump/ack", settled, func(*device) {})
		s.runOut(d, "silent/ack")
		s.expect(outcomes(), `failed: no reply came on "silent/ack" within 20s`, "done", "untried", "untried", "done")
		s.expect(s.deliver(d, message("silent", "", "3"), message("pump", "", "6"), message("pump", "", "7")), "untried", "done", "done")
		devices.expect("1", "2", "5", "6", "7")
		if len(d.traffic.devices) != 1 {
			s.Errorf("the route still listens to %v", d.traffic.devices)
		}
	})
}

func TestACrowdForASilentDeviceMakesWayForOthers(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5)
	d := s.commander("{subject}/set")
	var batch []inbox.Message
	for i := range crowd {
		batch = append(batch, message("silent", "", fmt.Sprint(i)))
	}
	outcomes := s.start(d, batch...)
	s.runOut(d, "silent/ack")
	s.expect(outcomes(), append([]string{"failed: no reply"}, slices.Repeat([]string{"failed: not sent"}, crowd-1)...)...)
	batch[0] = message("silent", "", "newer")
	s.expect(s.deliver(d, batch...), slices.Repeat([]string{"failed: not sent"}, crowd)...)
}

func TestTheWaitForAReplyEndsByItself(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5)
	d := s.open(Options{ReplyTopic: "ack", ReplyTimeout: 20 * time.Millisecond})
	s.expect(s.deliver(d, message("a", "", "1")), "failed: no reply")
	wait.Until(t, "the next command goes", func() bool { return strings.HasPrefix(s.deliver(d, message("a", "", "2"))[0], "failed: no reply") })
}

func TestNeitherARetainedReplyNorTheCommandItselfCounts(t *testing.T) {
	inBothVersions(t, func(s *site) {
		device, d := s.peer("pump/ack", nil), s.commander("{subject}/ack")
		device.publish(client.Publication{Topic: "pump/ack", Payload: []byte("old"), Retain: true})
		outcomes := s.start(d, message("pump", "", "on"))
		device.expect("old", "on")
		s.when(d, "pump/ack", accepted, nothing)
		s.sync(d)
		s.runOut(d, "pump/ack")
		s.expect(outcomes(), "failed: no reply")

		outcomes = s.start(d, message("pump", "", "on"))
		device.expect("old", "on", "on")
		device.publish(client.Publication{Topic: "pump/ack", Payload: []byte("on")})
		s.expect(outcomes(), "done")
	})
}

func nothing(*device) {}

func TestALateReplyDoesNotCountForTheNextCommand(t *testing.T) {
	inBothVersions(t, func(s *site) {
		device, d := s.peer("pump/set", nil), s.commander("{subject}/set")
		first, next, reply := message("pump", "", "first"), message("pump", "", "next"), client.Publication{Topic: "pump/ack"}
		outcomes := s.start(d, first)
		s.runOut(d, "pump/ack")
		s.expect(outcomes(), "failed: no reply")
		s.expect(s.deliver(d, next), "outage: a late reply may still come")

		// The late reply counts for its own command, which then owes one more.
		outcomes = s.start(d, first)
		device.expect("first", "first")
		device.publish(reply)
		s.expect(outcomes(), "done")
		s.expect(s.deliver(d, next), "outage: a late reply may still come")

		device.publish(reply)
		s.sync(d)
		outcomes = s.start(d, next)
		s.runOut(d, "pump/ack")
		s.expect(outcomes(), "failed: no reply")
		device.expect("first", "first", "next")
	})
}

func TestAReplyWithCorrelationDataCountsOnlyForItsCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5)
	device, d := s.peer("pump/set", nil), s.commander("{subject}/set")
	outcomes := s.start(d, message("pump", "", "1"), message("pump", "", "2"))
	earlier := client.Publication{Topic: "pump/ack", Correlation: device.messages(1)[0].Correlation}
	device.publish(earlier)
	device.expect("1", "2")
	device.publish(earlier)
	s.sync(d)
	s.runOut(d, "pump/ack")
	s.expect(outcomes(), "done", "failed: no reply")
}

func TestAConnectionThatBreaksBeforeTheReplyIsAnOutage(t *testing.T) {
	inBothVersions(t, func(s *site) {
		link := proxy.Start(s.T, s.url)
		d := s.open(Options{Endpoint: bridge.Endpoint{URL: link.Addr()}, Topic: "{subject}/set", ReplyTopic: "{subject}/ack", ReplyTimeout: patient})
		for range proof + 1 {
			outcomes := s.start(d, message("pump", "", "1"))
			s.when(d, "pump/ack", accepted, nothing)
			link.Cut()
			s.expect(outcomes(), "outage: the connection was lost")
		}
		s.peer("+/set", replyPlainly)
		s.expect(s.deliver(d, message("pump", "", "1")), "done")
	})
}

func TestASilentBrokerIsNotTakenForASilentDevice(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5)
	link := proxy.Start(t, s.url)
	d := s.open(Options{Endpoint: bridge.Endpoint{URL: link.Addr()}, ReplyTopic: "{subject}/ack", ReplyTimeout: patient})
	outcomes := s.start(d, message("pump", "", "1"))
	s.when(d, "pump/ack", accepted, nothing)
	link.Blackhole()
	s.runOut(d, "pump/ack")
	s.when(d, "pump/ack", settled, nothing)
	link.Cut()
	s.expect(outcomes(), "outage: the connection was lost")
}

func TestAReplyTopicThatMakesTheBrokerHangUpFailsItsMessageInTheEnd(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.peer("+/set", replyPlainly)
		d, poison, after := s.commander("pump/set"), message(strings.Repeat("a.", 300)+"a", "", "too many levels"), message("pump", "", "after")
		for range proof {
			s.expect(s.deliver(d, poison, after), "outage", "untried")
		}
		s.expect(s.deliver(d, poison, after), "failed: hangs up", "untried")
		s.expect(s.deliver(d, after), "done")
	})
}

func TestNoCommandStartsWhoseReplyTheRoutesTimeoutWouldCutOff(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5)
	device, d := s.peer("+/set", replyPlainly), s.commander("{subject}/set")
	short, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	if err := d.Deliver(short, []inbox.Message{message("pump", "", "1")}); err == nil || errors.As(err, new(inbox.Outcomes)) || !strings.Contains(err.Error(), "no time") {
		t.Errorf("got %v", err)
	}
	s.expect(s.deliver(d, message("pump", "", "2")), "done")
	device.expect("2")
}
