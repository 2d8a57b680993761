package rabbitmq

import (
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/internal/testkit/proxy"
	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
)

func TestTheSourceConforms(t *testing.T) {
	t.Parallel()
	host := rabbittest.VirtualHost(t)
	var queues atomic.Int64
	for _, kind := range []string{amqp.QueueTypeClassic, amqp.QueueTypeQuorum} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			bridgetest.Source(t, func(t *testing.T) bridgetest.Origin {
				return queueOrigin(newQueue(t, host, "q"+strconv.FormatInt(queues.Add(1), 10), kind).declare())
			})
		})
	}
}

func queueOrigin(q *testQueue) bridgetest.Origin {
	link := proxy.Start(q.t, q.host.Server.Address())
	return bridgetest.Origin{
		Open: func() (bridge.Source, error) {
			return NewSource(SourceOptions{
				Endpoint: bridge.Endpoint{URL: strings.Replace(q.host.URL, q.host.Server.Address(), link.Addr(), 1)},
				Queue:    q.name, Subject: "in.{routing-key}", MaxMessage: bridgetest.SourceMaxMessage,
			})
		},
		Add: func(values []string) {
			messages := make([]amqp.Publishing, len(values))
			for i, value := range values {
				messages[i] = amqp.Publishing{MessageId: value, Body: []byte(value)}
			}
			q.publish(messages...)
		},
		AddBad: func() string {
			q.publish(amqp.Publishing{MessageId: "large", Body: make([]byte, bridgetest.SourceMaxMessage+1)})
			return `queue "` + q.name + `", message "large"`
		},
		Interrupt: func() func() {
			link.Refuse()
			return link.Accept
		},
		Secrets: []string{rabbittest.Password},
	}
}
