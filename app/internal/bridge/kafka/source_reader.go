package kafka

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/backoff"
)

// stallAfter is how many failures in a row are a stall. A new leader's election takes fewer.
const stallAfter = 4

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
	// fetches counts the answers of partitions that brought records.
	fetches uint64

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
	// doubted says that a doubt about its cursor was reported, and no fetch has succeeded since.
	doubted bool
	// served is the reader's count of fetches when it last brought records.
	served uint64
}

// step is what a partition's leader is asked next. The lowest goes first.
type step int

const (
	// checkRange finds out on which side of the log a cursor lies that was out of range.
	checkRange step = iota
	// checkEpoch finds out whether a leader still has all that was read.
	checkEpoch
	fetchRecords
)

// trouble is a run of failures.
type trouble struct {
	failures int
	cause    error
}

// add stays with one broker's failure while it is a stall. The client tries them in
// turn, and the log would otherwise get a line at each try.
func (t *trouble) add(cause error) {
	old, _ := errors.AsType[*connectionError](t.stall())
	now, _ := errors.AsType[*connectionError](cause)
	t.failures++
	if old == nil || now == nil || old.broker == now.broker {
		t.cause = cause
	}
}

// stall returns the cause once it has lasted. A timeout has taken long enough by itself.
func (t *trouble) stall() error {
	if t.failures >= stallAfter || errors.Is(t.cause, os.ErrDeadlineExceeded) || errors.Is(t.cause, context.DeadlineExceeded) {
		return t.cause
	}
	return nil
}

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
func (r *reader) report(partition int32, at cursor, format string, args ...any) {
	r.pending.add(bridge.Record{Message: r.source.message(&kgo.Record{}), Fault: fmt.Errorf(format, args...)}, origin{partition: partition, at: at})
}

// stall names one cause, since a broker that is down may have a thousand partitions.
func (r *reader) stall() error {
	if cause := r.lookTrouble.stall(); cause != nil {
		return inOurWords(cause)
	}
	var first *partition
	others := 0
	for _, p := range r.partitions {
		switch {
		case p.trouble.stall() == nil:
		case first == nil:
			first = p
		default:
			others++
		}
	}
	switch {
	case first == nil:
		return nil
	case others > 0:
		return fmt.Errorf("partition %d and %d more: %w", first.id, others, inOurWords(first.trouble.cause))
	}
	return fmt.Errorf("partition %d: %w", first.id, inOurWords(first.trouble.cause))
}

// inOurWords says what to do about the answers that an operator can mend.
func inOurWords(cause error) error {
	switch {
	case isMissingTopic(cause):
		return errors.New("the cluster has no such topic: create it, or correct the key topic")
	case errors.Is(cause, os.ErrDeadlineExceeded):
		return fmt.Errorf("a broker does not answer: %w", cause)
	case errors.Is(cause, kerr.TopicAuthorizationFailed):
		return errors.New("the user is not authorized to read the topic: allow it Read and Describe there")
	}
	return cause
}

func isMissingTopic(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}
