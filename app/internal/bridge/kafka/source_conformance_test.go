package kafka_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/app/internal/bridge/kafka"
	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
)

func TestItKeepsTheRulesOfAllSources(t *testing.T) {
	t.Parallel()
	const password = "tangerine-77"
	bridgetest.Source(t, func(t *testing.T) bridgetest.Origin {
		cluster := kafkatest.Proxied(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", password))
		cluster.Access(t, kgo.SASL(plain.Auth{User: "ann", Pass: password}.AsMechanism()))
		topic, offset := cluster.Topic(t, 2), 0
		add := func(values ...string) {
			var records []*kgo.Record
			for _, v := range values {
				records = append(records, &kgo.Record{Topic: topic, Partition: 1, Value: []byte(v)})
			}
			cluster.Produce(t, records...)
			offset += len(values)
		}
		return bridgetest.Origin{
			Open: func() (bridge.Source, error) {
				return kafka.NewSource(kafka.SourceOptions{
					Endpoint: bridge.Endpoint{URL: "kafka://ann:" + password + "@" + cluster.Brokers[0] + "?sasl=plain"},
					Topic:    topic, Group: "edge", Subject: "in.{topic}", Poll: sourcePoll, MaxMessage: bridgetest.SourceMaxMessage,
				})
			},
			Add: func(values []string) { add(values...) },
			AddBad: func() string {
				add(string(make([]byte, bridgetest.SourceMaxMessage+1)))
				return fmt.Sprintf("partition 1, offset %d", offset-1)
			},
			Interrupt: func() func() {
				cluster.Proxy.Refuse()
				return cluster.Proxy.Accept
			},
			Poll: 2 * sourcePoll, Secrets: []string{password},
		}
	})
}
