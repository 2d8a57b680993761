// Package unpack is the hub's side of packing: it stores the messages of nodes'
// packs in their own stream. It uses one session of a link, and must not know
// how that connects or sends. docs/reference/packing.md has the streams and formats.
//
// Nodes with packs wait in a queue. One goroutine takes a batch of nodes from
// it and runs a job for each, so that no node's backlog stands before another's.
// A job stores messages, then the node's progress, and then removes packs.
// Whoever takes over after any step starts at or before the first message that
// is missing, so a crash or a second hub can repeat messages and cannot reorder them.
package unpack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/pack"
	"github.com/edgepost/edgepost/internal/wake"
	"github.com/edgepost/edgepost/transport"
)

const (
	// ScanInterval is how late a pack is found whose announcement was missed.
	ScanInterval = 5 * time.Second
	// MaxAside is how many of a node's packs are kept aside.
	MaxAside = 32
	// standBy is how long a hub leaves the work to another hub that is doing it.
	standBy = 4 * time.Second
)

// Unpacker unpacks for as long as one session lasts. All fields must be set.
type Unpacker struct {
	Prefix     string     // comes before the node's name in subjects
	Names      pack.Names // for the node "*"
	StreamSize int64
	Replicas   int

	Session Session
	Count   func(Counts) // is told what each job has recorded
	Stalled func(error)  // is told why packs wait, or with nil that they do not

	// Admit returns how many of a node's next messages may be stored now. After it
	// has held one back, the node is passed over for as long as Waits says.
	Admit func(node string, messages []transport.Message) int
	Waits func(node string) bool
}

// Run unpacks until ctx or the session ends, or until a scan fails.
func (u *Unpacker) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiting := newQueue()
	err := u.Session.API.Router.Listen(ctx, []string{u.Names.NewsSubject()}, "", "listen for signals", func(m *nats.Msg) {
		waiting.add(nodeOf(m.Subject))
	})
	if err == nil {
		err = u.scan(ctx, waiting)
	}
	if err == nil {
		err = u.Session.API.Router.Listen(ctx, []string{u.Names.CallSubject()}, "hubs", "tell nodes that it unpacks", func(m *nats.Msg) {
			_ = m.Respond([]byte{pack.Version}) // else the node asks again
		})
	}
	for scanned, failures := time.Now(), 0; err == nil; {
		nodes, left := waiting.take(batchNodes, u.Waits)
		pause, wake := time.Until(scanned.Add(ScanInterval)), waiting.added
		if len(nodes) > 0 {
			moved, trouble := u.serve(ctx, waiting, nodes)
			failures, pause, wake = failures+1, 0, nil
			switch {
			case errors.Is(trouble, errOtherHub):
				pause, trouble = backoff.Delay(1, standBy, standBy), nil
			case trouble == nil || moved:
				failures = 0
			default:
				pause = backoff.Delay(failures, 5*time.Millisecond, retryDelay)
			}
			if trouble != nil && ctx.Err() == nil {
				u.Stalled(trouble)
			}
		} else if left {
			pause = retryDelay / 4
		}
		if len(waiting.failed) == 0 {
			u.Stalled(nil)
		}
		select {
		case <-time.After(pause):
		case <-wake:
		case <-ctx.Done():
		case <-u.Session.API.Conn.Ctx.Done():
		}
		if err = u.Session.API.Conn.Err(ctx); err == nil && time.Since(scanned) >= ScanInterval {
			scanned, err = time.Now(), u.scan(ctx, waiting)
		}
	}
	return err
}

func nodeOf(subj string) string { return subj[strings.LastIndexByte(subj, '.')+1:] }

// serve runs one batch, and queues its nodes again if they have more. It
// reports whether any message was stored, and the first failure.
func (u *Unpacker) serve(ctx context.Context, waiting *queue, nodes []string) (moved bool, trouble error) {
	b := &batch{target: target{session: &u.Session}, admit: u.Admit}
	for _, node := range nodes {
		b.jobs = append(b.jobs, &job{session: &u.Session, target: &b.target, names: pack.NewNames(u.Names.Stream, u.Names.Word, node), prefix: u.Prefix + "." + node})
	}
	batchErr := b.run(ctx, &u.Session, u.Prefix+".>")
	for _, j := range b.jobs {
		node, err := j.names.Node, cmp.Or(batchErr, j.err)
		if j.recorded {
			u.Count(j.counts)
		}
		waiting.served(node, err != nil && !errors.Is(err, errOtherHub))
		if j.more || err != nil {
			waiting.add(node)
		}
		if err != nil && (trouble == nil || errors.Is(err, errOtherHub)) {
			trouble = fmt.Errorf("unpack for node %s: %w", node, err)
		}
	}
	return b.moved, trouble
}

// scan creates the streams that are missing, and queues each node that has packs.
func (u *Unpacker) scan(ctx context.Context, waiting *queue) error {
	for _, cfg := range u.streamConfigs() {
		u.Session.Streams.Forget(cfg.Name)
		if _, err := u.Session.Streams.Ensure(ctx, cfg, u.resize); err != nil {
			return err
		}
	}
	packs, err := u.Session.Streams.FetchSubjects(ctx, u.Names.Stream, u.Names.Subject())
	if err != nil {
		return err
	}
	for subj := range packs.State.Subjects {
		waiting.add(nodeOf(subj))
	}
	return nil
}

// streamConfigs lists the stream of the packs last, so that it never exists alone.
func (u *Unpacker) streamConfigs() []natsjs.StreamConfig {
	all, same := u.Names, pack.NewNames(u.Names.Stream, u.Names.Word, "{{wildcard(1)}}")
	return []natsjs.StreamConfig{
		{Name: all.DoneStream(), Subjects: []string{all.DoneSubject()}, Replicas: u.Replicas, MaxMsgsPerSubject: 1, AllowDirect: true},
		{
			Name: all.AsideStream(), Subjects: []string{all.AsideSubject()}, Replicas: u.Replicas,
			MaxMsgsPerSubject: MaxAside, MaxBytes: max(u.StreamSize/8, 4*pack.MaxBytes),
		},
		{
			Name: all.Stream, Subjects: []string{all.Subject()}, Replicas: u.Replicas,
			MaxBytes: u.StreamSize, MaxMsgSize: pack.MaxBytes, Discard: natsjs.DiscardNew,
			MaxMsgsPerSubject: packsPerNode(u.StreamSize), DiscardNewPerSubject: true,
			RePublish: &natsjs.RePublish{Source: all.Subject(), Destination: same.NewsSubject(), HeadersOnly: true},
		},
	}
}

// packsPerNode lets one node fill a quarter of a stream.
func packsPerNode(streamSize int64) int64 { return max(streamSize/4/pack.MaxBytes, 4) }

// resize fits one of the streams into an account, and leaves most of the room to the packs.
func (u *Unpacker) resize(cfg *natsjs.StreamConfig, most int64) bool {
	const progressSize = 64 << 20 // for 200,000 nodes
	switch cfg.Name {
	case u.Names.DoneStream():
		cfg.MaxBytes = min(most, progressSize, max(most/8, pack.MaxBytes))
	case u.Names.AsideStream():
		cfg.MaxBytes = min(most, max(most/8, 4*pack.MaxBytes))
	default:
		cfg.MaxBytes, cfg.MaxMsgsPerSubject = most, packsPerNode(most)
	}
	return true
}

// retryDelay is how long a node is passed over after its job failed.
const retryDelay = 500 * time.Millisecond

// queue holds the nodes that may have packs waiting, each once, the longest
// waiting first. Any goroutine may call add, and only that of Run the rest.
type queue struct {
	added  chan struct{}        // wakes Run
	failed map[string]time.Time // the nodes whose last job failed, and when

	mu     sync.Mutex
	nodes  []string
	queued map[string]bool
}

func newQueue() *queue {
	return &queue{added: make(chan struct{}, 1), queued: map[string]bool{}, failed: map[string]time.Time{}}
}

func (q *queue) add(node string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queued[node] {
		return
	}
	q.nodes, q.queued[node] = append(q.nodes, node), true
	wake.Up(q.added)
}

// take returns the next nodes that have not just failed and need not wait, and whether any are left.
func (q *queue) take(most int, waits func(node string) bool) (nodes []string, left bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.nodes = slices.DeleteFunc(q.nodes, func(node string) bool {
		if len(nodes) == most || time.Since(q.failed[node]) < retryDelay || waits(node) {
			return false
		}
		nodes = append(nodes, node)
		delete(q.queued, node)
		return true
	})
	return nodes, len(q.nodes) > 0
}

// served notes how a node's job went.
func (q *queue) served(node string, failed bool) {
	delete(q.failed, node)
	if failed {
		q.failed[node] = time.Now()
	}
}
