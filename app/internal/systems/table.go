//go:build !nobridges

package systems

import (
	"slices"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/kafka"
	"github.com/edgepost/edgepost/app/internal/bridge/logfile"
	"github.com/edgepost/edgepost/app/internal/bridge/mqtt"
	"github.com/edgepost/edgepost/app/internal/bridge/postgres"
	"github.com/edgepost/edgepost/app/internal/bridge/rabbitmq"
	"github.com/edgepost/edgepost/app/internal/bridge/webhook"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/units"
)

// Linked says that this build has the systems.
const Linked = true

var destinations = []destination{
	{"PostgreSQL", []string{"postgres", "postgresql"}, withLogin("sql"), newPostgres},
	{"a webhook", []string{"http", "https"}, withLogin("secret", "headers"), newWebhook},
	{"MQTT", []string{"mqtt", "mqtts"}, withLogin("topic", "retain", "reply-topic", "reply-timeout"), newMQTT},
	{"Kafka", []string{"kafka", "kafkas"}, withLogin("topic"), newKafka},
	{"RabbitMQ", []string{"amqp", "amqps"}, withLogin("exchange", "routing-key"), newRabbitMQDestination},
}

var sources = []source{
	{"a log file", []string{pathScheme}, []string{"format", "separator", "header-line", "encoding"}, newLogFile},
	{"Kafka", []string{"kafka", "kafkas"}, withLogin("topic", "group"), newKafkaSource},
	{"RabbitMQ", []string{"amqp", "amqps"}, withLogin("queue"), newRabbitMQSource},
}

// withLogin adds the keys of a [bridge.Endpoint].
func withLogin(keys ...string) []string {
	return slices.Concat(keys, []string{"password-file", "ca", "cert", "key"})
}

func endpoint(r *settings.Route) bridge.Endpoint {
	return bridge.Endpoint{
		URL: string(r.To), PasswordFile: string(r.PasswordFile), CAFile: string(r.CA), CertFile: string(r.Cert), KeyFile: string(r.Key),
	}
}

func sourceEndpoint(s settings.Source) bridge.Endpoint {
	return bridge.Endpoint{
		URL: string(s.From), PasswordFile: string(s.PasswordFile), CAFile: string(s.CA), CertFile: string(s.Cert), KeyFile: string(s.Key),
	}
}

// scope names a route's record of what it has delivered. Many nodes may deliver one
// command to one system, and each counts for itself.
func scope(h Host, r *settings.Route) string {
	if h.IsHub {
		return r.Name
	}
	return h.Name + "/" + r.Name
}

func newPostgres(h Host, r *settings.Route) (bridge.Destination, error) {
	return postgres.New(postgres.Options{Endpoint: endpoint(r), SQL: r.SQL, Scope: scope(h, r)})
}

func newKafka(h Host, r *settings.Route) (bridge.Destination, error) {
	return kafka.NewDestination(kafka.DestinationOptions{
		Endpoint: endpoint(r), Topic: r.Topic, Scope: scope(h, r),
		Order: bridge.Order{Ordered: r.Ordered, Global: r.Global}, Timeout: time.Duration(r.Timeout),
	})
}

func newWebhook(_ Host, r *settings.Route) (bridge.Destination, error) {
	r.Timeout = units.Duration(webhook.BatchTimeout(time.Duration(r.Timeout)))
	headers := map[string]string{}
	for name, value := range r.Headers {
		headers[name] = string(value)
	}
	return webhook.New(webhook.Options{
		Endpoint: endpoint(r), Secret: string(r.Secret), Headers: headers,
		Concurrency: r.Concurrency, Ordered: r.Ordered, Global: r.Global,
	})
}

func newMQTT(h Host, r *settings.Route) (bridge.Destination, error) {
	to, err := mqtt.New(mqtt.Options{
		Endpoint: endpoint(r), AllowPlaintext: h.Settings.MQTTNoTLS,
		Topic: r.Topic, Retain: r.Retain, Desired: r.Desired, ReplyTopic: r.ReplyTopic, ReplyTimeout: time.Duration(r.ReplyTimeout),
		Node: h.Name, Route: r.Name, Ordered: r.Ordered, Global: r.Global, Timeout: time.Duration(r.Timeout), Announce: h.AnnounceMQTT,
	})
	if err != nil {
		return nil, err
	}
	r.Timeout = units.Duration(to.Timeout())
	return to, nil
}

func newRabbitMQDestination(h Host, r *settings.Route) (bridge.Destination, error) {
	opts := rabbitmq.DestinationOptions{
		Endpoint: endpoint(r), Exchange: rabbitmq.DefaultExchange, RoutingKey: rabbitmq.DefaultRoutingKey,
		Node: h.Name, Route: r.Name, Order: bridge.Order{Ordered: r.Ordered, Global: r.Global},
	}
	if r.Origins["exchange"] != "" {
		opts.Exchange = r.Exchange
	}
	if r.Origins["routing-key"] != "" {
		opts.RoutingKey = r.RoutingKey
	}
	return rabbitmq.NewDestination(opts)
}

func newLogFile(h Host, s settings.Source) (bridge.Source, error) {
	return logfile.New(logfile.Options{
		Pattern: string(s.From), Subject: s.Subject, StartNew: s.Start == "new",
		Format: s.Format, Separator: s.Separator, HeaderLine: s.HeaderLine, Encoding: s.Encoding,
		MaxRow: int64(h.Settings.MaxMessageSize), Logger: h.Logger,
	})
}

func newKafkaSource(h Host, s settings.Source) (bridge.Source, error) {
	return kafka.NewSource(kafka.SourceOptions{
		Endpoint: sourceEndpoint(s), Topic: s.Topic, Group: s.Group, Subject: s.Subject, StartNew: s.Start == "new",
		MaxMessage: int(h.Settings.MaxMessageSize),
	})
}

func newRabbitMQSource(h Host, s settings.Source) (bridge.Source, error) {
	return rabbitmq.NewSource(rabbitmq.SourceOptions{
		Endpoint: sourceEndpoint(s), Name: h.Name + "/" + s.Name, Queue: s.Queue, Subject: s.Subject, StartNew: s.Start == "new",
		MaxMessage: int(h.Settings.MaxMessageSize),
	})
}
