package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// outlet is a topic of one partition, and the options of the destinations that write to it.
type outlet struct {
	t       testing.TB
	cluster *kafkatest.Cluster
	topic   string
	options DestinationOptions
	series  ids.Series
}

func newOutlet(t testing.TB, c *kafkatest.Cluster) *outlet {
	o := &outlet{t: t, cluster: c, topic: c.Topic(t, 1), series: ids.NewSeries()}
	o.options = DestinationOptions{Topic: o.topic, Scope: "out"}
	o.options.Endpoint.URL = c.URL()
	return o
}

// open returns a destination that knows nothing, as after a start on a lost store.
func (o *outlet) open() *Destination {
	o.t.Helper()
	d, err := NewDestination(o.options)
	o.must(err)
	o.t.Cleanup(func() { _ = d.Close() })
	return d
}

func (o *outlet) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

// numbered returns the messages of one outbox that have these numbers, also as their payloads.
func (o *outlet) numbered(numbers ...int) (batch []inbox.Message) {
	for _, n := range numbers {
		id := ids.ID{Series: o.series, N: uint64(n)}.String()
		batch = append(batch, inbox.Message{ID: id, MessageID: id, Sender: "n1", Subject: "n1.readings", Data: []byte(strconv.Itoa(n))})
	}
	return batch
}

// try does what a route does with a batch, and returns a result for each message.
func try(ctx context.Context, d *Destination, batch []inbox.Message) inbox.Outcomes {
	err := inbox.Unavailable(d.Connect(ctx))
	if err == nil {
		err = d.Deliver(ctx, batch)
	}
	outcomes, separate := errors.AsType[inbox.Outcomes](err)
	for !separate && len(outcomes) < len(batch) {
		outcomes = append(outcomes, err)
	}
	return outcomes
}

// verdicts has a letter for each outcome: sent, already applied, not tried, outage,
// permanent failure, or a failure that is retried.
func verdicts(outcomes inbox.Outcomes) (letters string) {
	for _, err := range outcomes {
		switch {
		case err == nil:
			letters += "s"
		case errors.Is(err, inbox.ErrAlreadyApplied):
			letters += "a"
		case errors.Is(err, inbox.ErrNotTried):
			letters += "-"
		case reflect.DeepEqual(err, inbox.Unavailable(errors.Unwrap(err))):
			letters += "o"
		case reflect.DeepEqual(err, inbox.Permanent(errors.Unwrap(err))):
			letters += "p"
		default:
			letters += "r"
		}
	}
	return letters
}

// deliver fails unless the batch gets the [verdicts], and its errors hold each of the phrases.
func (o *outlet) deliver(d *Destination, batch []inbox.Message, want string, phrases ...string) {
	o.t.Helper()
	outcomes := try(wait.Context(o.t), d, batch)
	said := cmp.Or(errors.Join(outcomes...), errors.New("no error")).Error()
	if got := verdicts(outcomes); got != want {
		o.t.Fatalf("got %s, want %s: %.2000s", got, want, said)
	}
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			o.t.Fatalf("%q is not in: %.2000s", phrase, said)
		}
	}
}

func (o *outlet) records() []*kgo.Record { return o.cluster.Committed(o.t, o.topic, 1) }

// expect fails unless the topic's committed records have just these values.
func (o *outlet) expect(want string) {
	o.t.Helper()
	var got []string
	for _, r := range o.records() {
		got = append(got, string(r.Value))
	}
	if strings.Join(got, " ") != want {
		o.t.Fatalf("the topic has %.500q, want %q", strings.Join(got, " "), want)
	}
}

// noise is text that no compression brings below size.
func noise(size int) string {
	var b strings.Builder
	for b.Len() < 2*size {
		b.WriteString(rand.Text())
	}
	return b.String()
}
