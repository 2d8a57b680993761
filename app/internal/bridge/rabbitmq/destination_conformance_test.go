package rabbitmq

import (
	"strings"
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
	"github.com/edgepost/edgepost/outbox"
)

func TestTheDestinationConforms(t *testing.T) {
	withEachQueueType(t, func(t *testing.T, kind string) {
		bridgetest.Destination(t, func(t *testing.T) bridgetest.Target { return newReceiver(t, kind).target() })
	})
}

func (r *receiver) target() bridgetest.Target {
	r.declare("all", 0, bridgetest.TargetSubject)
	var effects []bridgetest.Effect
	return bridgetest.Target{
		Addr: r.host.Server.Address(), Promise: bridgetest.StableID, Secrets: []string{rabbittest.Password},
		Open: func(addr string) (bridge.Destination, error) {
			url := strings.Replace(r.host.URL, r.host.Server.Address(), addr, 1)
			return NewDestination(DestinationOptions{Endpoint: bridge.Endpoint{URL: url}, Exchange: DefaultExchange, RoutingKey: DefaultRoutingKey})
		},
		Effects: func() []bridgetest.Effect {
			for _, d := range r.take("all") {
				effects = append(effects, bridgetest.Effect{Data: string(d.Body), ID: d.MessageId})
			}
			return effects
		},
		Refuse: func(m *outbox.Message) func() {
			m.Headers = map[string]string{strings.Repeat("n", maxShortString+1): "v"}
			return nil
		},
	}
}
