package jetstream_test

import (
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

func TestAMessageOverTheLeafNodesMaxPayloadComesWithoutItsData(t *testing.T) {
	t.Parallel()
	const limit = 256 << 10
	for name, opts := range map[string]jetstream.Options{"with any name": {}, "with a granted name": {Consumers: map[string][]string{"up.>": {"a"}}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			far := startLeaf(t, "", "max_payload: 256KB")
			createUp(far.centre, natstest.Stream{})
			before := append(numbered("up.a", 1, 3), sized("up.a", limit), transport.Message{Subject: "up.a", Data: noise(limit)})
			after := numbered("up.a", 4, 6)
			publish(far.centre, before)
			seq := far.centre.Publish(sized("up.a", limit+1))
			publish(far.centre, after)

			r := read(t, far.connect(t, opts), transport.Query{Name: "r", Filter: "up.>", AllowOmitted: true})
			r.expect(before)
			got := r.next().Messages[0]
			if cause := got.Headers[transport.OmittedHeader]; got.Seq != seq || len(got.Data) > 0 || got.Headers[wire.ID] != "size-262145" ||
				!strings.Contains(cause, "262145 bytes") || !strings.Contains(cause, "max_payload is 262144") || r.last.Position.Seq != seq {
				t.Errorf("got message %d with %d bytes and the headers %v", got.Seq, len(got.Data), got.Headers)
			}
			r.expect(after)
			far.wantNoCut(t)
		})
	}
}

func TestAReaderThatNeedsTheDataWaitsAndSaysWhy(t *testing.T) {
	t.Parallel()
	for retention, q := range map[natsjs.RetentionPolicy]transport.Query{
		natsjs.LimitsPolicy:    {Name: "r", Filter: "up.>"},
		natsjs.WorkQueuePolicy: {Name: "r", Filter: "up.>", AllowOmitted: true},
	} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			far := startLeaf(t, "", "max_payload: 256KB")
			createUp(far.centre, natstest.Stream{Adjust: func(c *natsjs.StreamConfig) { c.Retention = retention }})
			messages := []transport.Message{sized("up.a", 256<<10), sized("up.a", 300_000)}
			publish(far.centre, messages)
			r := read(t, far.connect(t, jetstream.Options{}), q)
			r.expect(messages[:1])
			<-r.ended
			wantError(t, r.err, "max_payload", "262144", "leaf node")
			far.wantNoCut(t)
		})
	}
}

func TestAPublisherCannotMarkItsMessageAsOmitted(t *testing.T) {
	t.Parallel()
	srv := hub(t, natstest.Stream{})
	marked := numbered("up.a", 1, 1)
	marked[0].Headers[transport.OmittedHeader] = "no reason"
	publish(srv, marked)
	read(t, connect(t, srv.URL(), jetstream.Options{}), transport.Query{Filter: "up.>"}).expect(numbered("up.a", 1, 1))
}
