package mqtt

import (
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

func TestABrokerThatRefusesMQTT5IsSpokenToIn311(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		nats := natstest.Start(s.T, natstest.Options{Config: `server_name: s, mqtt {listen: "127.0.0.1:-1"}`})
		s.broker.address = fmt.Sprint("127.0.0.1:", must(nats.NATS().Varz(nil)).MQTT.Port)
		s.opts.Broker = s.broker.address
		s.start()
		s.broker.publish("a", 1, false, numbers(40)[:20]...)
		s.expect(numbers(20)...)
		s.broker.publish("a", 1, false, numbers(40)[20:]...)
		s.expect(numbers(40)...)
		if status := s.bridge.Status(); len(status.Warnings) > 0 || !strings.Contains(s.logs.String(), "version=3.1.1") {
			s.Errorf("the status is %+v, and the log %s", status, &s.logs)
		}
	})
}

func TestABrokerThatHangsUpOnceIsStillSpokenToInMQTT5(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		var started atomic.Bool
		s.opts.Broker = s.broker.front(func(byte) bool { return !started.Swap(true) })
		s.broker.start()
		s.start()
		if !strings.Contains(s.logs.String(), "version=5") {
			s.Errorf("the log is %s", &s.logs)
		}
	})
}

// The records are in the format of stores that know no epoch.
func TestASessionOf311AndItsRecordsCarryOver(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.broker.publish("same", 1, true, "21")
		s.broker.publish("door", 1, true, "closed")
		earlier := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + s.broker.address).
			SetClientID("edgepost-n1").SetProtocolVersion(4).SetCleanSession(false))
		earlier.Connect().Wait()
		earlier.Subscribe("queued", 1, nil).Wait()
		earlier.Disconnect(1000)
		s.broker.publish("queued", 1, false, numbers(30)...)
		s.withKeys(func(keys store.Keys) error {
			for topic, said := range map[string][2]string{"same": {"21", "21"}, "door": {"open", "closed"}} {
				m := [3]uint64{digest([]byte(topic)), digest([]byte(said[0])), digest([]byte(said[1]))}
				check(keys.Put(binary.BigEndian.AppendUint16([]byte("nmqttt"), uint16(m[0]%(1<<14))), must(binary.Append(nil, binary.BigEndian, m))))
			}
			return keys.Put([]byte("nmqttf"), []byte("#"))
		})
		s.start()
		s.expect(append(numbers(30), "closed")...)
		if status := s.bridge.Status(); len(status.Warnings) > 0 {
			s.Errorf("the status is %+v", status)
		}
	})
}

func TestEqualMessagesOnOverlappingFiltersStayApart(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.opts.Topics = []string{"a/#", "+/b"}
		s.broker.start()
		s.start()
		s.broker.publish("a/b", 1, false, "same", "same", "same")
		s.broker.publish("a/c", 1, false, "one", "one", "end")
		s.expect("same", "same", "same", "one", "one", "end")
	})
}

func TestAClearedRetainedTopicIsAnEmptyMessage(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.broker.publish("door", 1, true, "open")
		s.start()
		s.broker.publish("door", 1, true, "")
		s.expect("open", "")
		s.stop()
		s.broker.publish("door", 0, true, "open")
		s.start()
		s.expect("open", "", "open")
	})
}

func TestALostSessionIsReported(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start()
		s.start()
		if status := s.bridge.Status(); status.SessionsLost != 0 {
			s.Errorf("at the first connection the status is %+v", status)
		}
		s.broker.stop()
		s.broker.start()
		s.untilWarned("had not kept the session")
	})
}

func TestANodeThatCannotCommitStillSubscribesInANewSession(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		s.failing.Store(true)
		s.broker.stop()
		s.untilError("refused")
		s.broker.start()
		s.untilUp()
		s.broker.publish("a", 1, false, "held")
		s.failing.Store(false)
		s.expect("held")
	})
}

func TestASecondClientWithTheSameIDIsReported(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		s.broker.start()
		s.start()
		first := s.bridge
		s.run()
		s.bridge = first
		s.untilWarned("--mqtt-client-id")
	})
}

func TestASubscriptionAtQoS0IsReported(t *testing.T) {
	inBothVersions(t, func(s *site) {
		s.broker.start("max_qos 0")
		s.start()
		s.untilWarned("granted only QoS 0")
	})
}

func TestARefusedFilterIsReportedAndTheOthersWork(t *testing.T) {
	onBothEngines(t, outbox.Config{}, func(s *site) {
		// NATS keeps the topics under $MQTT for itself.
		nats := natstest.Start(s.T, natstest.Options{Config: `server_name: s, mqtt {listen: "127.0.0.1:-1"}`})
		s.broker.address = fmt.Sprint("127.0.0.1:", must(nats.NATS().Varz(nil)).MQTT.Port)
		s.opts.Broker, s.opts.Topics = s.broker.address, []string{"$MQTT/sub/x", "a"}
		s.start()
		s.untilWarned("refused the filter")
		s.broker.publish("a", 1, false, "works")
		s.expect("works")
		if got := s.metrics()["edgepost_mqtt_refused_filters"]; got != 1 {
			s.Errorf("the metric is %v", got)
		}
	})
}

// metrics gives each value by its name, and its cause after a colon.
func (s *site) metrics() map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(s.bridge.Collector())
	values := map[string]float64{}
	for _, family := range must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += ":" + label.GetValue()
			}
			values[name] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return values
}

func TestTheMetricsCountWhatBecameOfEachMessage(t *testing.T) {
	onBothEngines(t, outbox.Config{MaxMessageSize: 1000, Allow: []string{"a.>"}}, func(s *site) {
		s.opts.Topics = []string{"a/#", "+/b"}
		s.broker.start()
		s.broker.publish("a/b", 1, true, "retained")
		s.start()
		s.broker.publish("a/c", 1, false, strings.Repeat("x", 2000), strings.Repeat("y", 2000))
		s.broker.publish("c/b", 1, false, "not allowed")
		s.broker.publish("a/b", 1, false, "twice")
		s.broker.publish("a/c", 1, false, "end")
		s.untilEnqueued(3)
		got := s.metrics()
		for name, want := range map[string]float64{
			"up": 1, "stalled": 0, "taken_total": 3, "refused_total:too_large": 2, "refused_total:invalid": 1,
			"skipped_total:retained": 1, "skipped_total:overlap": 1, "connections_total": 1, "broker_dropped_total": 0,
		} {
			if value, ok := got["edgepost_mqtt_"+name]; !ok || value != want {
				s.Errorf("%s is %v, want %v", name, value, want)
			}
		}
		s.stop()
		if s.metrics()["edgepost_mqtt_up"] != 0 {
			s.Error("a stopped bridge is up")
		}
	})
}
