package kafka

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/backoff"
)

// reader follows a topic. All its state belongs to the goroutine of run. Each request
// has a goroutine of its own, which hands back a function that takes in the answer.
//
// Each broker has at most one request about its partitions under way. A partition that
// fails is paused until the next look at the cluster's metadata, which comes sooner then.
type reader struct {
	source   *Source
	client   *client
	feed     bridge.Feed
	unpacker kgo.Decompressor

	// offsets are ahead of the store by what is in pending, and what is being committed.
	offsets    *offsets
	partitions []*partition
	pending    *intakeBatch
	batches    chan<- *intakeBatch

	requests sync.WaitGroup
	answers  chan func()
	// busy has the brokers that have a request under way.
	busy map[int32]bool
	// served counts the times that a partition has brought records.
	served uint64

	// lookTimer runs until lookAt, unless a look is under way.
	lookTimer *time.Timer
	lookAt    time.Time
	looking   bool
	// lookTrouble is why the looks fail.
	lookTrouble trouble
}

// partition is what the reader knows of one, beside its cursor.
type partition struct {
	id int32
	// position is the name of its cursor.
	position            string
	leader, leaderEpoch int32
	step                step
	paused              bool
	trouble             trouble
	// served is the reader's count when it last brought records.
	served uint64
	// heldSince is when an open transaction began to hold up its cursor, if one does.
	heldSince time.Time
	// staleLooks counts the looks in a row that named a leader older than its cursor.
	staleLooks int
}

// step is what a partition's leader is asked next. The lowest goes first.
type step int

const (
	// checkRange finds the edges of the log, for a cursor that is not known to lie between them.
	checkRange step = iota
	// checkEpoch finds out whether a leader still has all that was read.
	checkEpoch
	fetchRecords
)

func newReader(s *Source, c *client, feed bridge.Feed, stored *offsets, batches chan<- *intakeBatch) *reader {
	// Only the client's own decompressor has its limit.
	unpacker, _ := c.kgo.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	return &reader{
		source: s, client: c, feed: feed, unpacker: unpacker, offsets: stored,
		pending: &intakeBatch{topic: s.opts.Topic}, batches: batches,
		answers: make(chan func()), busy: map[int32]bool{}, lookTimer: time.NewTimer(0),
	}
}

// run ends with ctx.
func (r *reader) run(ctx context.Context) {
	defer r.requests.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer r.lookTimer.Stop()
	for r.makeRoom(ctx) {
		var commit chan<- *intakeBatch
		if !r.pending.empty() {
			commit = r.batches
		}
		select {
		case commit <- r.pending:
			r.beginBatch()
		case takeIn := <-r.answers:
			takeIn()
			r.askLeaders(ctx)
			r.feed.Stall("topic "+r.source.opts.Topic, r.stall())
		case <-r.lookTimer.C:
			r.look(ctx)
		case <-ctx.Done():
		}
	}
}

// makeRoom waits until a full batch is taken for its commit. It reports whether ctx lasts.
func (r *reader) makeRoom(ctx context.Context) bool {
	if r.pending.full() {
		select {
		case r.batches <- r.pending:
			r.beginBatch()
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// beginBatch expects about as many records as the batch before had.
func (r *reader) beginBatch() {
	n := len(r.pending.records)
	r.pending = &intakeBatch{topic: r.pending.topic, records: make([]bridge.Record, 0, n), origins: make([]origin, 0, n)}
}

// ask runs a request, which must not touch the reader's state. What it returns may.
func (r *reader) ask(ctx context.Context, request func() (takeIn func())) {
	r.requests.Go(func() {
		takeIn := request()
		select {
		case r.answers <- takeIn:
		case <-ctx.Done():
		}
	})
}

// askLeaders sends the next request to each broker that has none.
func (r *reader) askLeaders(ctx context.Context) {
	due := map[int32][]*partition{}
	for _, p := range r.partitions {
		switch others := due[p.leader]; {
		case p.paused || r.busy[p.leader]:
		case others == nil || p.step < others[0].step:
			due[p.leader] = []*partition{p}
		case p.step == others[0].step:
			due[p.leader] = append(others, p)
		}
	}
	for leader, partitions := range due {
		r.busy[leader] = true
		q := r.newQuestion(leader, partitions)
		switch partitions[0].step {
		case checkRange:
			r.askRanges(ctx, q)
		case checkEpoch:
			r.askEpochs(ctx, q)
		case fetchRecords:
			r.askRecords(ctx, q)
		}
	}
}

// question is a request to a leader, with its partitions as they were when it was sent.
type question struct {
	leader int32
	id     topicID
	about  []asked
}

type asked struct {
	partition   *partition
	id          int32
	leaderEpoch int32
	at          cursor
}

func (r *reader) newQuestion(leader int32, partitions []*partition) question {
	q := question{leader: leader, id: r.offsets.id, about: make([]asked, len(partitions))}
	for i, p := range partitions {
		q.about[i] = asked{partition: p, id: p.id, leaderEpoch: p.leaderEpoch, at: r.offsets.at(p.id)}
	}
	return q
}

// answered ends a question, and returns the partitions that its answer still applies
// to. If the request failed, that is the trouble of each, and there are none.
func (r *reader) answered(q question, err error) (current []*partition) {
	delete(r.busy, q.leader)
	for _, a := range q.about {
		switch p := a.partition; {
		case q.id != r.offsets.id, int(p.id) >= len(r.partitions) || r.partitions[p.id] != p:
		case p.leader != q.leader, p.leaderEpoch != a.leaderEpoch, r.offsets.at(p.id) != a.at:
		case err != nil:
			r.fail(p, err)
		default:
			current = append(current, p)
		}
	}
	return current
}

// fail pauses a partition until the next look.
func (r *reader) fail(p *partition, cause error) {
	p.paused = true
	p.trouble.add(cause)
	r.lookWithin(r.pauseAfter(p.trouble.failures))
}

func (r *reader) pauseAfter(failures int) time.Duration {
	return backoff.Delay(failures, r.source.shortestPause(), r.source.longestPause())
}

// moveTo sets a partition's cursor, which is stored with the records added so far.
func (r *reader) moveTo(p *partition, to cursor) {
	r.offsets.of(r.offsets.id)[p.id] = to
	r.pending.move(p.position, to.encode())
}

// report adds a dead letter about records that the source cannot take. It is stored
// with the move that passes them, and stays until an operator has seen it.
// It has no subject, so that no setting about subjects can refuse it.
func (r *reader) report(partition int32, at cursor, format string, args ...any) {
	r.pending.add(bridge.Record{Fault: fmt.Errorf(format, args...)}, origin{partition: partition, at: at})
}
