package mqtt

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/mqtt/broker"
	"github.com/edgepost/edgepost/app/internal/mqtt/echo"
)

const (
	defaultReplyTimeout = 10 * time.Second
	maxReplyTimeout     = 24 * time.Hour
	// These are what a route's timeout leaves for the broker, beside the wait for a reply.
	leastBrokerTime, usualBrokerTime = 5 * time.Second, 30 * time.Second
)

// Options say where a route publishes. Only Endpoint is required.
type Options struct {
	Endpoint bridge.Endpoint
	// AllowPlaintext permits a broker beyond loopback without TLS.
	AllowPlaintext bool
	// Topic and ReplyTopic may hold {subject}, {sender} and {key}. Topic's default is {subject}.
	Topic  string
	Retain bool
	// Desired says that the messages are desired values. Any key then has a topic, and
	// with Retain the value null clears it.
	Desired bool
	// ReplyTopic, if set, is where a device must reply before its message is done.
	ReplyTopic string
	// ReplyTimeout defaults to 10 seconds.
	ReplyTimeout time.Duration

	// Node and Route are their names. Node marks messages, so that its MQTT in knows them.
	Node, Route string
	// Ordered and Global are the route's, and say which messages wait for each other.
	Ordered, Global bool
	// Timeout is the route's, if its settings give one.
	Timeout time.Duration
	// Announce, if set, learns of messages that cannot carry a mark before they are
	// published. Its error is an outage.
	Announce echo.Announce
}

// New checks opts. It opens no file and no connection.
func New(opts Options) (*Destination, error) {
	at, err := broker.Parse(opts.Endpoint, opts.AllowPlaintext)
	switch {
	case err != nil:
		return nil, bridge.Malformed("to", "%w", err)
	case at.Username == "" && at.Password+opts.Endpoint.PasswordFile != "":
		return nil, bridge.Malformed("to", "a password needs a user name: put one and an @ before the host")
	case opts.ReplyTimeout < 0 || opts.ReplyTimeout > maxReplyTimeout:
		return nil, bridge.Malformed("reply-timeout", "%v must be above 0, and at most %v", opts.ReplyTimeout, maxReplyTimeout)
	case opts.ReplyTimeout != 0 && opts.ReplyTopic == "":
		return nil, bridge.Malformed("reply-timeout", "it needs a reply-topic")
	}
	d := &Destination{
		opts: opts, broker: at, suspects: suspects{},
		// The session ends with the connection, so the ID need not outlast the process. Its
		// random end keeps it apart even from a clone's, and from a namesake's in another fleet.
		clientID: fmt.Sprintf("edgepost-%s.%s.%.8s", opts.Node, opts.Route, rand.Text()),
	}
	d.topic, err = parsePattern("topic", cmp.Or(opts.Topic, "{subject}"))
	if err != nil {
		return nil, err
	}
	if opts.ReplyTopic != "" {
		d.opts.ReplyTimeout = cmp.Or(opts.ReplyTimeout, defaultReplyTimeout)
		d.replyTopic, err = parsePattern("reply-topic", opts.ReplyTopic)
		if err != nil {
			return nil, err
		}
		if least := d.opts.ReplyTimeout + leastBrokerTime; d.Timeout() < least {
			return nil, bridge.Malformed("timeout", "%v leaves no room for a reply-timeout of %v: make it at least %v, or leave it out", opts.Timeout, d.opts.ReplyTimeout, least)
		}
	}
	d.topic.escapes, d.replyTopic.escapes = opts.Desired, opts.Desired
	d.traffic = newTraffic(opts.Node, d.opts.ReplyTimeout)
	return d, nil
}

// Timeout returns the timeout for the route, or 0 for the usual one.
func (d *Destination) Timeout() time.Duration {
	if d.opts.Timeout == 0 && d.awaitsReplies() {
		return d.opts.ReplyTimeout + usualBrokerTime
	}
	return d.opts.Timeout
}

func (d *Destination) awaitsReplies() bool { return d.opts.ReplyTopic != "" }
