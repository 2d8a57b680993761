package enrol

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/app/internal/share"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream"
)

const upSize = 1_000_000

// sharedHub is a hub that divides a small stream, which nothing reads.
type sharedHub struct {
	rig    *rig
	shares *share.Shares
	js     natsjs.JetStream
	up     natsjs.Stream
	taken  atomic.Bool // freeing removes all messages but the last
}

func startSharedHub(t *testing.T, fixed int64, open bool) *sharedHub {
	h := &sharedHub{shares: share.New(share.Options{
		Stream: "UP", Prefix: "up", Fixed: fixed, Gated: true, File: filepath.Join(t.TempDir(), "shares"), Logger: quiet,
	})}
	h.rig = startHub(t, func(o *Options) {
		o.Shares = h.shares
		if open {
			o.URLs = nil
		}
	})
	nc, err := h.rig.operator()
	must(t, err)
	t.Cleanup(nc.Close)
	h.js, err = natsjs.New(nc, natsjs.WithDefaultTimeout(wait.Patience))
	must(t, err)
	h.up, err = h.js.UpdateStream(t.Context(), natsjs.StreamConfig{
		Name: "UP", Subjects: []string{"up.>"}, AllowDirect: true, AllowBatchPublish: true, MaxBytes: upSize, Discard: natsjs.DiscardNew,
	})
	must(t, err)
	wait.Run(t, func(ctx context.Context) error { return h.shares.Run(ctx, h.rig.server, h.free) })
	unpacking := h.rig.opts.Unpacking()
	unpacking.Admitter = h.shares
	wait.Run(t, func(ctx context.Context) error { return h.rig.server.Unpack(ctx, unpacking) })
	return h
}

func (h *sharedHub) free(ctx context.Context, _ string) error {
	if !h.taken.Load() {
		return nil
	}
	return h.up.Purge(ctx, natsjs.WithPurgeKeep(1))
}

func (h *sharedHub) tallyOf(name string) share.Node {
	nodes := h.shares.Nodes(h.rig.t.Context())
	if i := slices.IndexFunc(nodes, func(n share.Node) bool { return n.Name == name }); i >= 0 {
		return nodes[i]
	}
	return share.Node{}
}

func (h *sharedHub) count(subject string) uint64 {
	return h.info(natsjs.WithSubjectFilter(subject)).State.Subjects[subject]
}

func (h *sharedHub) info(opts ...natsjs.StreamInfoOpt) *natsjs.StreamInfo {
	up, err := h.js.Stream(h.rig.t.Context(), "UP") // A handle is not for concurrent use.
	must(h.rig.t, err)
	info, err := up.Info(h.rig.t.Context(), opts...)
	must(h.rig.t, err)
	return info
}

// numbers returns the numbers of the messages on a subject, in the stream's order.
func (h *sharedHub) numbers(subject string) (numbers []int) {
	t := h.rig.t
	c, err := h.js.OrderedConsumer(t.Context(), "UP", natsjs.OrderedConsumerConfig{FilterSubjects: []string{subject}})
	must(t, err)
	batch, err := c.Fetch(int(h.count(subject)), natsjs.FetchMaxWait(wait.Patience))
	must(t, err)
	for m := range batch.Messages() {
		var n int
		_, err := fmt.Sscan(string(m.Data()), &n)
		must(t, err)
		numbers = append(numbers, n)
	}
	return numbers
}

// sendingNode is an outbox with a link to the hub.
type sendingNode struct {
	t    *testing.T
	db   store.DB[store.Data]
	box  *outbox.Outbox[store.Data]
	link *jetstream.Link
}

// node starts one that is enrolled, unless the hub is open.
func (h *sharedHub) node(name string, packs bool) *sendingNode {
	t := h.rig.t
	n := &sendingNode{t: t, db: testdb.New(t, "bolt")}
	opts, url := jetstream.Options{Logger: quiet}, h.rig.url
	if !h.rig.Open() {
		j := h.rig.enroll(name)
		must(t, j.Apply(&opts))
		url = j.URLs[0]
	}
	if packs {
		opts.Pack = h.rig.opts.Packing(name)
	}
	var err error
	n.link, err = jetstream.Dial(url, opts)
	must(t, err)
	t.Cleanup(func() { n.link.Close() })
	n.box, err = outbox.New(n.db, n.link, outbox.Config{Name: name, Prefix: "up." + name, Logger: quiet})
	must(t, err)
	wait.Run(t, n.box.Run)
	return n
}

// send commits numbered messages of up to 1 kB. Their sizes vary, so that a small
// one could slip past a large one that was refused.
func (n *sendingNode) send(subject, lane string, count int) {
	const step = 150 // which bounds a pack
	for first := 0; first < count; first += step {
		n.commit(subject, lane, first, min(first+step, count))
		wait.Until(n.t, "they are sent or held", func() bool {
			s, err := n.box.Status(n.t.Context())
			return err == nil && (s.Pending == 0 || s.Stalled != "")
		})
	}
}

func (n *sendingNode) commit(subject, lane string, first, end int) {
	must(n.t, n.db.Update(n.t.Context(), func(tx store.Data) error {
		for i := first; i < end; i++ {
			noise := make([]byte, i%3*500)
			rand.Read(noise)
			m := outbox.Message{Subject: subject, Lane: lane, Data: append(fmt.Appendln(nil, i), noise...)}
			if _, err := n.box.Enqueue(n.t.Context(), tx, m); err != nil {
				return err
			}
		}
		return nil
	}))
}

// commitLike commits messages that are so much alike that they make one pack.
func (n *sendingNode) commitLike(subject string, count int) {
	must(n.t, n.db.Update(n.t.Context(), func(tx store.Data) (err error) {
		for i := 0; i < count && err == nil; i++ {
			_, err = n.box.Enqueue(n.t.Context(), tx, outbox.Message{Subject: subject, Data: fmt.Appendln(nil, i)})
		}
		return err
	}))
}

func (n *sendingNode) untilHeld() {
	wait.Until(n.t, "the node names its share", func() bool {
		s, err := n.box.Status(n.t.Context())
		return err == nil && strings.Contains(s.Stalled, "has used up its share of stream UP")
	})
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

func TestANodeThatFloodsWaitsInOrderWhileTheOthersGoOn(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]struct{ open, packs bool }{"enrolled": {}, "packing": {packs: true}, "not enrolled": {open: true}} {
		t.Run(name, func(t *testing.T) {
			const flood = 2500
			h := startSharedHub(t, 0, way.open)
			loud, calm := h.node("loud", way.packs), h.node("calm", way.packs)
			session, err := loud.link.Session(wait.Context(t))
			must(t, err)
			loud.send("reading", "", flood)
			loud.untilHeld()
			if n := h.tallyOf("loud"); !n.Held || n.Bytes < upSize/3 || n.Bytes > upSize*4/5 {
				t.Errorf("the hub has the node down as %+v", n)
			}
			if w := h.shares.Warnings(t.Context()); len(w) != 1 || !strings.Contains(w[0], "Node loud has used up its share") {
				t.Errorf("the hub warns %q", w)
			}

			calm.send("alarm", "", 30)
			loud.send("alarm", outbox.UrgentLane, 5)
			wait.Until(t, "all alarms are stored", func() bool { return h.count("up.calm.alarm") == 30 && h.count("up.loud.alarm") == 5 })

			larger := h.up.CachedInfo().Config
			larger.MaxBytes *= 10
			_, err = h.js.UpdateStream(t.Context(), larger)
			must(t, err)
			wait.Until(t, "the flood is stored", func() bool { return h.count("up.loud.reading") == flood })
			must(t, loud.box.Flush(wait.Context(t)))
			if got := h.numbers("up.loud.reading"); !slices.Equal(got, upTo(flood)) {
				t.Errorf("the stream has %d messages: %v", len(got), got)
			}
			select {
			case <-session.Done():
				t.Error("the node lost its connection")
			default:
			}
			wait.Until(t, "the warning is gone", func() bool { return len(h.shares.Warnings(t.Context())) == 0 })
		})
	}
}

func TestAPackThatOutgrowsItsNodesShareWaitsHalfUnpackedAndHoldsUpNoOther(t *testing.T) {
	h := startSharedHub(t, 40_000, false)
	loud, calm := h.node("loud", true), h.node("calm", true)
	loud.commitLike("reading", 1000)
	wait.Until(t, "the hub holds the node", func() bool { return h.tallyOf("loud").Held })
	if n := h.tallyOf("loud"); n.Bytes > 40_200 {
		t.Errorf("the hub has the node down as %+v", n)
	}
	calm.commitLike("alarm", 150)
	wait.Until(t, "the other node's pack is unpacked", func() bool { return h.count("up.calm.alarm") == 150 })
	if s := h.rig.server.UnpackStatus(); s.Stalled != "" {
		t.Errorf("the unpacker says %+v", s)
	}

	h.taken.Store(true)
	wait.Until(t, "all are stored, and each once", func() bool { return h.info().State.LastSeq == 1150 })
	if got := h.numbers("up.loud.reading"); !slices.IsSorted(got) || got[len(got)-1] != 999 {
		t.Errorf("the stream ends with %v", got)
	}
}

func TestNodesAtAFixedShareLeaveRoomForTheRest(t *testing.T) {
	const fixed = upSize * 2 / 5
	h := startSharedHub(t, fixed, false)
	var flooders []*sendingNode
	for i := range 4 {
		flooders = append(flooders, h.node(fmt.Sprint("loud", i), false))
		flooders[i].commit("reading", "", 0, 1000)
	}
	for i, n := range flooders {
		n.untilHeld()
		if got := h.tallyOf(fmt.Sprint("loud", i)); got.Bytes > fixed+1200 {
			t.Errorf("the hub has %+v", got)
		}
	}
	calm := h.node("calm", false)
	calm.send("alarm", outbox.UrgentLane, 6)
	must(t, calm.box.Flush(wait.Context(t)))

	for range 20 {
		_, err := h.js.Publish(t.Context(), "up.loud0.by-the-operator", make([]byte, 1000))
		must(t, err)
	}
}

func TestANodeWhoseMessagesAreTakenSendsManyTimesItsShare(t *testing.T) {
	h := startSharedHub(t, upSize/10, false)
	h.taken.Store(true)
	n := h.node("n1", false)
	n.commit("reading", "", 0, 2000)
	must(t, n.box.Flush(wait.Context(t)))
	if got := h.info().State.LastSeq; got != 2000 {
		t.Errorf("the stream took %d messages", got)
	}
}

// endless is a source that never runs dry.
type endless struct{}

func (endless) Next(int) []transport.Message {
	return []transport.Message{{Subject: "up.n1.reading", Data: make([]byte, 1000)}}
}

func (endless) Acked(int) {}

func TestARefusedNodeIsToldWhenItHasRoomAgain(t *testing.T) {
	h := startSharedHub(t, 10_000, false)
	session, err := h.node("n1", false).link.Session(wait.Context(t))
	must(t, err)
	var until backoff.Until
	for refusals := 0; refusals < 2; { // By the second, the server has the link's subscription.
		_, err := session.Send(wait.Context(t), "UP", endless{})
		if errors.As(err, &until) {
			refusals++
		} else if !strings.Contains(err.Error(), "used up its share") {
			t.Fatal(err)
		}
	}
	select {
	case <-until.Over:
		t.Fatal("it was told too soon")
	default:
	}
	must(t, h.up.Purge(t.Context()))
	select {
	case <-until.Over:
	case <-wait.Context(t).Done():
		t.Fatal("it was not told")
	}
}

func TestAnOpenHubMetersEachSpellingOfAPublish(t *testing.T) {
	for line, want := range map[string]string{
		"pub up.n1.a 5\r\n":          "up.n1.a  0 7",
		"PUB\tup.n1.a  reply 5\n":    "up.n1.a reply 0 7",
		"hPub up.n1.a reply 12 20\n": "up.n1.a reply 12 10",
		"HPUB up.n1.a 12 20\r\n":     "up.n1.a  12 10",
		"HPUB up.n1.a 30 20\r\n":     "up.n1.a  20 2",
		"SUB up.n1.a queue 5\r\n":    "  0 0",
		"PUB up.n1.a -1\r\n":         "  0 0",
	} {
		p := parseAnyLine([]byte(line))
		if got := fmt.Sprintf("%s %s %d %d", p.subject, p.reply, p.inspect, p.rest); got != want {
			t.Errorf("%q is read as %q", line, got)
		}
	}
}

func TestOnlyTheNodeItselfCanUseUpItsShare(t *testing.T) {
	h := startSharedHub(t, 0, false)
	j := h.rig.enroll("n1")
	if h.rig.gate.meterFor(t.Context(), "n1", "wrong").shares != nil || h.rig.gate.meterFor(t.Context(), "", "").shares != nil {
		t.Error("a client that is turned away is metered")
	}
	m := h.rig.gate.meterFor(t.Context(), "n1", j.Password)
	for subject, want := range map[string]bool{"up.n1.a": true, "up.n2.a": false, "up.n10.a": false, "_edgepost.up.n1": false} {
		if _, counts := m.measure(nil, nil, payload{subject: []byte(subject)}); counts != want {
			t.Errorf("a message on %s counts: %v", subject, counts)
		}
	}
}
