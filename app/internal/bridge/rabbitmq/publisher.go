package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// errRejected is what the broker's nack means. It gives no reason.
var errRejected = errors.New("it is full and set to reject-publish, or it is down")

// stopGrace is how long a stop waits for confirms, which spare the next run a repeat.
const stopGrace = time.Second

// A publisher is a connection that publishes at one exchange, one round at a time. It
// outlasts its channels, which the broker closes over a missing exchange or permission.
type publisher struct {
	conn     *connection
	exchange string
	// channel is nil until the first is open.
	channel *confirmChannel
	// alarm is the broker's reason for as long as it blocks the connection. alarmed gets
	// a signal whenever that changes.
	alarm   atomic.Pointer[string]
	alarmed chan struct{}
	// timedOut says that the connection was cut, because the broker took too long.
	timedOut atomic.Bool
}

// A confirmChannel is a channel in confirm mode. The client stalls on a notice that has
// no room, and then drops it, so returns has room for a whole round.
type confirmChannel struct {
	amqp    *amqp.Channel
	returns chan amqp.Return
	closed  chan *amqp.Error
}

// A round is messages that are on their way together. When done is closed each has
// its verdict, which is nil if it was routed and confirmed.
type round struct {
	messages []*outgoing
	verdicts []error
	done     chan struct{}
}

func (r *round) isDone() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func newPublisher(conn *connection, exchange string) *publisher {
	p := &publisher{conn: conn, exchange: exchange, alarmed: make(chan struct{}, 1)}
	go p.watchAlarms(conn.amqp.NotifyBlocked(make(chan amqp.Blocking, 1)))
	return p
}

// watchAlarms ends with the connection.
func (p *publisher) watchAlarms(notices <-chan amqp.Blocking) {
	for notice := range notices {
		if !notice.Active {
			p.alarm.Store(nil)
			continue
		}
		p.alarm.Store(&notice.Reason)
		select {
		case p.alarmed <- struct{}{}:
		default:
		}
	}
}

// lost reports whether the connection is of no more use.
func (p *publisher) lost() bool { return p.timedOut.Load() || p.conn.amqp.IsClosed() }

func (p *publisher) timeOut() {
	p.timedOut.Store(true)
	p.conn.cut()
}

// blockage names the alarm that blocks the connection, if there is one.
func (p *publisher) blockage() error {
	if reason := p.alarm.Load(); reason != nil && !p.lost() {
		return fmt.Errorf("RabbitMQ at %s has an alarm, and blocks publishers: %s", p.conn.broker, *reason)
	}
	return nil
}

// explain is that of the connection, unless a timeout has cut that.
func (p *publisher) explain(err error) error {
	if p.timedOut.Load() {
		return fmt.Errorf("RabbitMQ at %s did not answer in time", p.conn.broker)
	}
	return p.conn.explain(err)
}

// prepare opens a channel, unless the last is still open.
func (p *publisher) prepare(ctx context.Context) error {
	if err := p.blockage(); err != nil || p.channel != nil && !p.channel.amqp.IsClosed() {
		return err
	}
	defer context.AfterFunc(ctx, p.timeOut)()
	ch, err := p.openAtExchange()
	if err == nil {
		err = ch.Confirm(false)
	}
	if err != nil {
		return p.explain(err)
	}
	p.channel = &confirmChannel{
		amqp: ch, returns: ch.NotifyReturn(make(chan amqp.Return, maxRound)), closed: ch.NotifyClose(make(chan *amqp.Error, 1)),
	}
	return nil
}

// openAtExchange asks for the exchange, so that a wrong name shows before any message has come.
func (p *publisher) openAtExchange() (*amqp.Channel, error) {
	ch, err := p.conn.amqp.Channel()
	if err != nil || p.exchange == "" {
		return ch, err
	}
	err = ch.ExchangeDeclarePassive(p.exchange, amqp.ExchangeTopic, true, false, false, false, nil)
	if hasCode(err, amqp.AccessRefused) {
		// A user who may not ask may still publish.
		return p.conn.amqp.Channel()
	}
	return ch, err
}

func hasCode(err error, code int) bool {
	failure, ok := errors.AsType[*amqp.Error](err)
	return ok && failure.Server && failure.Code == code
}

// isRefusal reports whether the broker has closed the channel over what is in a message, such as its size.
func isRefusal(verdict error) bool { return hasCode(verdict, amqp.PreconditionFailed) }

// publish starts a round. It has a goroutine of its own, because an alarm can block a write.
func (p *publisher) publish(messages []*outgoing) *round {
	r := &round{messages: messages, verdicts: make([]error, len(messages)), done: make(chan struct{})}
	go p.run(p.channel, r)
	return r
}

func (p *publisher) run(ch *confirmChannel, r *round) {
	defer close(r.done)
	confirms := make([]*amqp.DeferredConfirmation, len(r.messages))
	var unsent error
	p.conn.stream.gather(func() {
		for i := 0; i < len(r.messages) && unsent == nil; i++ {
			confirms[i], unsent = ch.amqp.PublishWithDeferredConfirm(p.exchange, r.messages[i].routingKey, true, false, r.messages[i].publishing)
		}
	})
	if unsent != nil && !ch.amqp.IsClosed() {
		// Half a message may be on the wire.
		p.conn.cut()
	}
	var closed error
	for i, confirm := range confirms {
		switch {
		case confirm != nil && confirm.Wait():
		case confirm != nil && !ch.amqp.IsClosed():
			r.verdicts[i] = fmt.Errorf("a queue at %s has refused %s: %w", p.conn.broker, p.describe(r.messages[i]), errRejected)
		case closed == nil:
			closed = p.explain(ch.whyClosed())
			fallthrough
		default:
			r.verdicts[i] = closed
		}
	}
	// The broker confirms a message that no queue took, but it returns it first.
	returned := map[string]bool{}
	for len(ch.returns) > 0 {
		returned[(<-ch.returns).MessageId] = true
	}
	for i, m := range r.messages {
		if returned[m.publishing.MessageId] {
			r.verdicts[i] = fmt.Errorf("no queue at %s takes %s: %s", p.conn.broker, p.describe(m), p.remedy())
		}
	}
}

// whyClosed waits for the channel's end, which must be under way.
func (ch *confirmChannel) whyClosed() error {
	if cause := <-ch.closed; cause != nil {
		return cause
	}
	return amqp.ErrClosed
}

func (p *publisher) describe(m *outgoing) string {
	if p.exchange == "" {
		return fmt.Sprintf("the routing key %q from the nameless exchange", m.routingKey)
	}
	return fmt.Sprintf("the routing key %q from the exchange %q", m.routingKey, p.exchange)
}

func (p *publisher) remedy() string {
	if p.exchange == "" {
		return "declare a queue of that name"
	}
	return "bind one to it"
}

// await returns nil once the round has its verdicts, or else names the alarm that holds
// it up. If ctx ends first it cuts the connection, which gives the verdicts.
func (p *publisher) await(ctx context.Context, r *round) error {
	for ctx.Err() == nil {
		if err := p.blockage(); err != nil && !r.isDone() {
			return err
		}
		select {
		case <-r.done:
			return nil
		case <-p.alarmed:
		case <-ctx.Done():
		}
	}
	var grace time.Duration
	if errors.Is(ctx.Err(), context.Canceled) && p.blockage() == nil {
		grace = stopGrace
	}
	defer time.AfterFunc(grace, p.timeOut).Stop()
	<-r.done
	return nil
}
