package mqtt

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/app/internal/mqtt/client"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/testkit/mqtttest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/testcert"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/outbox"
)

func TestItKeepsTheRulesOfAllDestinations(t *testing.T) {
	t.Parallel()
	for version, promise := range map[client.Version]bridgetest.Promise{client.V5: bridgetest.StableID, client.V311: bridgetest.AtLeastOnce} {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			bridgetest.Destination(t, func(t *testing.T) bridgetest.Target {
				s := newSite(t, version, "acl_file "+file(t, "topic readings/pump\npattern readings/pump\n"))
				device := s.peer("#", nil)
				return bridgetest.Target{
					Addr: s.url, Promise: promise, Secrets: []string{"hunter2"},
					Open: func(addr string) (bridge.Destination, error) {
						return New(Options{Endpoint: bridge.Endpoint{URL: "mqtt://u:hunter2@" + addr}, Node: bridgetest.TargetNode})
					},
					Effects: func() (effects []bridgetest.Effect) {
						for _, m := range device.messages(0) {
							effects = append(effects, bridgetest.Effect{Data: string(m.Payload), ID: strings.Join(property(m, "Edgepost-Id"), "")})
						}
						return effects
					},
					Refuse: func(m *outbox.Message) func() {
						m.Subject = map[client.Version]string{client.V5: "not.allowed", client.V311: "no.#"}[version]
						return nil
					},
				}
			})
		})
	}
}

func TestAMalformedSettingIsRefusedWithItsKeyAndNoSecret(t *testing.T) {
	t.Parallel()
	at := func(url string) bridge.Endpoint { return bridge.Endpoint{URL: url} }
	local := at("mqtt://u:hunter2@localhost:1")
	for _, c := range []struct {
		opts Options
		want string
	}{
		{Options{Endpoint: at("mqtt://u:hunter2@localhost/a/b")}, "to: the broker must be"},
		{Options{Endpoint: at("mqtt://u:hunter2@broker.invalid")}, "to: mqtt://broker.invalid:1883 is beyond loopback"},
		{Options{Endpoint: at("mqtt://:hunter2@localhost")}, "to: a password needs a user name"},
		{Options{Endpoint: bridge.Endpoint{URL: local.URL, CAFile: "ca"}}, "to: certificate files need"},
		{Options{Endpoint: local, Topic: "a/#"}, `topic: "a/#" holds + or #`},
		{Options{Endpoint: local, Topic: "{node}"}, `topic: "{node}" has braces`},
		{Options{Endpoint: local, ReplyTopic: "+/ack"}, `reply-topic: "+/ack" holds + or #`},
		{Options{Endpoint: local, ReplyTimeout: time.Second}, "reply-timeout: it needs a reply-topic"},
		{Options{Endpoint: local, ReplyTopic: "r", Timeout: 12 * time.Second}, "timeout: 12s leaves no room for a reply-timeout of 10s: make it at least 15s"},
	} {
		_, err := New(c.opts)
		if !errors.As(err, new(*bridge.SettingError)) || !strings.HasPrefix(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	d := must(New(Options{Endpoint: at("mqtt://broker.invalid"), AllowPlaintext: true, ReplyTopic: "r", ReplyTimeout: time.Hour}))
	if d.Timeout() != time.Hour+30*time.Second {
		t.Errorf("the route's timeout is %v", d.Timeout())
	}
}

func TestAMessageCarriesItsIdentityAndHeadersInMQTT5(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5)
	device := s.peer("#", nil)
	m := message("fw.v1%2E2", "pump\x007", "x")
	m.Sender, m.Version, m.Committed = "hub", 3, time.Unix(1, 0)
	m.Headers = map[string]string{
		"Content-Type": "text/plain", "Unit": "bar", "Odd": "a\uffff", "Nats-Msg-Id": "1", "Edgepost-Receipt": "1", "Mqtt-Properties": "my+tag=a&my+tag=b&Edgepost-Id=forged",
	}
	s.expect(s.deliver(s.open(Options{}), m), "done")
	got := device.messages(1)[0]
	const want = "[{Edgepost-Id x} {Edgepost-Subject fw.v1%2E2} {Edgepost-From hub} {Edgepost-Key pump%007} {Edgepost-Version 3} " +
		"{Edgepost-Time 1970-01-01T00:00:01.000Z} {Odd a%EF%BF%BF} {Unit bar} {my tag a} {my tag b}]"
	if got.Topic != "fw/v1.2" || got.QoS != 1 || got.ContentType != "text/plain" || fmt.Sprint(got.Properties[1:]) != want {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyARouteWithRetainLeavesItsMessageAtTheBroker(t *testing.T) {
	inBothVersions(t, func(s *site) {
		kept, passing := s.open(Options{Retain: true}), s.open(Options{})
		s.expect(s.deliver(kept, message("a", "", "kept")), "done")
		s.expect(s.deliver(passing, message("a", "", "passing")), "done")
		device, first := s.peer("#", nil), kept.conn
		s.expect(s.deliver(kept, message("b", "", "end")), "done")
		device.expect("kept", "end")
		if kept.conn != first {
			s.Error("a namesake has cut the route's connection")
		}
	})
}

func TestABatchDoesNotWaitForEachVerdictEvenWithOneKey(t *testing.T) {
	inBothVersions(t, func(s *site) {
		link := proxy.Start(s.T, s.url)
		d := s.open(Options{Endpoint: bridge.Endpoint{URL: link.Addr()}})
		device := s.peer("#", nil)
		check(d.Connect(s.Context()))
		var batch []inbox.Message
		for i := range 11 {
			batch = append(batch, message("a", "k", fmt.Sprint(10+i)))
		}
		// The first verdict shows that the topic is allowed. The second is held up until all have come.
		var verdicts int
		link.CutReplyIf(func() bool {
			if verdicts++; verdicts == 2 {
				device.messages(len(batch))
			}
			return false
		})
		s.expect(s.deliver(d, batch...), slices.Repeat([]string{"done"}, len(batch))...)
	})
}

func TestOneVerdictLetsTheNextMessageGoWhileTheBrokerHoldsBackTheRest(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5, "max_inflight_messages 20")
	device := s.peer("#", nil)
	var batch []inbox.Message
	for i := range 21 {
		batch = append(batch, message("a", "", fmt.Sprint(i)))
	}
	front, back := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Dial("tcp", s.address))
	defer front.Close()
	defer back.Close()
	go func() {
		conn := must(front.Accept())
		defer conn.Close()
		go func() { _, _ = io.Copy(back, conn) }()
		for range 2 { // the answer to the login, and one verdict
			must(v5.ReadPacket(io.TeeReader(back, conn)))
		}
		device.messages(len(batch))
		_, _ = io.Copy(conn, back)
	}()
	d := s.open(Options{Endpoint: bridge.Endpoint{URL: front.Addr().String()}})
	s.expect(s.deliver(d, batch...), slices.Repeat([]string{"done"}, len(batch))...)
}

func TestAMessageThatIsTooLargeIsDeadAtOnceAndHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	s, large := newSite(t, client.V5, "max_packet_size 1000"), message("a", "k", strings.Repeat("x", 2000))
	device := s.peer("#", nil)
	s.expect(s.deliver(s.open(Options{}), message("a", "k", "1"), large, message("a", "k", "3"), message("a", "", "4")),
		"done", "dead: the broker takes 1000", "untried", "done")
	device.expect("1", "4")

	// The broker tells of this limit only when it is passed.
	s = newSite(t, client.V5, "message_size_limit 1000")
	s.expect(s.deliver(s.open(Options{}), message("a", "k", "1"), large, message("a", "k", "3")), "done", "dead: too large", "untried")
}

func TestAnOrderedRouteSendsNothingBehindARefusal(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5, "acl_file "+file(t, "topic a\n"))
	device, d := s.peer("#", nil), s.open(Options{Ordered: true})
	s.expect(s.deliver(d, message("a", "", "1"), message("b", "", "2"), message("a", "", "3")), "done", "failed: Not authorized", "untried")
	s.expect(s.deliver(d, message("a", "", "end")), "done")
	device.expect("1", "end")
}

func TestARefusalHoldsBackEachSpellingOfItsKeyAndNoOtherKey(t *testing.T) {
	t.Parallel()
	const uuid = "0b9f6a52-7c1d-4e0a-9d55-3f2a8c6e1b47"
	s := newSite(t, client.V5, "acl_file "+file(t, "topic a\n"))
	batch := []inbox.Message{message("b", uuid, "1"), message("a", strings.ToUpper(uuid), "2"), message("b", "k-1", "3"), message("a", "K1", "4")}
	s.expect(s.deliver(s.open(Options{}), batch...), "failed", "untried", "failed", "done")
}

func TestADeniedTopicIsAnOutageIfTheRouteHasNoOther(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5, "acl_file "+file(t, "topic a\n"))
	s.expect(s.deliver(s.open(Options{Topic: "b"}), message("a", "", "1")), "outage: Not authorized")
}

func TestLoadIsAnOutage(t *testing.T) {
	t.Parallel()
	for code, want := range map[byte]bool{0x97: true, 0x89: true, 0x96: true, 0x80: false, 0x95: false} {
		if isOutage(new(command).refusal(client.Verdict{Code: code})) != want || mayBeProvoked(client.Farewell(code)) == want {
			t.Errorf("code %#x: want an outage to be %v", code, want)
		}
	}
}

func TestAMessageThatMakesTheBrokerHangUpFailsAloneInTheEnd(t *testing.T) {
	inBothVersions(t, func(s *site) {
		device, d := s.peer("#", nil), s.open(Options{})
		poison, after := message(strings.Repeat("a.", 300)+"a", "", "too many levels"), message("a", "", "after")
		s.expect(s.deliver(d, poison, after), "outage: the connection was lost", "outage")
		for range proof - 1 {
			s.expect(s.deliver(d, poison, after), "outage", "untried")
		}
		s.expect(s.deliver(d, poison, after), "failed: hangs up whenever it gets this message", "untried")
		s.expect(s.deliver(d, after), "done")
		device.expect("after")
	})
}

func TestABrokerThatGoesDownAgainAndAgainIsNoMessagesFault(t *testing.T) {
	t.Parallel()
	s := newSite(t, client.V5)
	link := proxy.Start(t, s.address)
	d := s.open(Options{Endpoint: bridge.Endpoint{URL: link.Addr()}})
	for range 2 * proof {
		link.CutReplyIf(nil)
		link.Accept()
		check(d.Connect(t.Context()))
		link.CutReplyIf(func() bool { return true }) // That takes the answer to a new login too.
		s.expect(s.deliver(d, message("a", "", "1")), "outage: the connection was lost")
	}
}

func TestABrokerThatLacksWhatTheRouteNeedsIsAnOutage(t *testing.T) {
	t.Parallel()
	for line, cause := range map[string]string{"max_qos 0": "only QoS 0", "retain_available false": "retains no messages"} {
		s := newSite(t, client.V5, line)
		s.expect(s.deliver(s.open(Options{Retain: true}), message("a", "", "1")), "outage: "+cause)
	}
}

func TestALoginsFilesAreReadForEachConnection(t *testing.T) {
	t.Parallel()
	s := &site{T: t, address: testprog.Address(t)}
	pair, passwords, password := testcert.New(t), file(t, ""), file(t, "wrong")
	check(exec.Command(testprog.Path(t, "mosquitto_passwd"), "-b", passwords, "edge", "hunter2").Run())
	mqtttest.Start(t, s.address, "password_file "+passwords, "cafile "+pair.Cert, "certfile "+pair.Cert, "keyfile "+pair.Key, "require_certificate true")
	d := s.open(Options{Endpoint: bridge.Endpoint{URL: "mqtts://edge@" + s.address, PasswordFile: password, CAFile: pair.Cert, CertFile: pair.Cert, KeyFile: pair.Key}})
	s.expect(s.deliver(d, message("a", "", "1")), "outage: Not authorized")
	check(os.Remove(password))
	s.expect(s.deliver(d, message("a", "", "1")), "outage: password file")
	check(os.WriteFile(password, []byte("hunter2\n"), 0o600))
	s.expect(s.deliver(d, message("a", "", "1")), "done")
}
