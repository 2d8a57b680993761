package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// writerRetries is low, so that a broker's answer becomes the route's cause, and not a timeout.
	writerRetries = 4
	// maxRecord leaves the limit on a record's size to the broker.
	maxRecord = 96 << 20
	// abortTime bounds an abort, which only spares readers the wait for the next writer.
	abortTime = time.Second
	// timeoutMargin is how much longer the brokers give a transaction than the route does.
	timeoutMargin = 5 * time.Second
)

// writer is one producer under the transactional ID, from its fence to its first failure.
// It is never used after one: franz-go would then take a new epoch by itself, and with it
// go on past whatever another writer has committed meanwhile.
type writer struct {
	client *client
	id     string
	// producer and epoch are those under which the record of progress is known to be whole.
	producer int64
	epoch    int16
	patience *patience
}

func newWriter(a address, id string, routeTimeout time.Duration) (*writer, error) {
	w := &writer{id: id, patience: &patience{}}
	// Brokers allow 15 minutes by default. The transaction of a killed writer holds up readers for this long.
	timeout := min(cmp.Or(routeTimeout, 30*time.Second)+timeoutMargin, 15*time.Minute)
	var err error
	w.client, err = a.newClient(
		kgo.TransactionalID(id), kgo.TransactionTimeout(timeout), kgo.RecordPartitioner(partitioner{}),
		kgo.ManualFlushing(), kgo.ProducerBatchMaxBytes(maxRecord), kgo.WithHooks(w.patience),
		kgo.RecordRetries(writerRetries), kgo.RequestRetries(writerRetries), kgo.MetadataMinAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(failures int) time.Duration { return 10 * time.Millisecond << min(failures, 7) }),
		// Before Kafka 4 each transaction of a backlog waits so for the end of the last.
		kgo.ConcurrentTransactionsBackoff(5*time.Millisecond),
	)
	return w, err
}

func (w *writer) close() { w.client.kgo.Close() }

// fence ends the open transaction of any earlier writer, and refuses it all further ones.
func (w *writer) fence(ctx context.Context) (err error) {
	w.producer, w.epoch, err = w.client.kgo.ProducerID(ctx)
	switch doing := "take the transactional ID " + w.id; {
	case errors.Is(err, kerr.CoordinatorNotAvailable):
		return fmt.Errorf("%s: if this lasts, the cluster may have fewer brokers than its transaction.state.log.replication.factor: %w", doing, err)
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		return fmt.Errorf("%s: the route's timeout must be at least %v below the brokers' transaction.max.timeout.ms: %w", doing, timeoutMargin, err)
	case err != nil:
		return w.explain(doing, err)
	case w.producer < 0:
		return errors.New("the cluster has no transactions")
	}
	return nil
}

// transact commits the groups of records as one. After an error that is no [*writeError],
// only the record of progress can tell whether they have committed.
func (w *writer) transact(ctx context.Context, maxBytes int, groups ...[]kgo.Record) error {
	ctx, done := w.patience.watch(ctx)
	defer done()
	if err := w.client.kgo.BeginTransaction(); err != nil {
		return w.explain("begin a transaction", err)
	}
	if err := w.write(ctx, maxBytes, groups); err != nil {
		w.abort(ctx)
		return err
	}
	producer, epoch, err := w.client.kgo.ProducerID(ctx)
	if err == nil && (producer != w.producer || epoch != w.epoch) {
		err = kerr.ProducerFenced
	}
	if err == nil {
		err = w.client.kgo.EndTransaction(ctx, kgo.TryCommit)
	}
	return w.explain("commit a transaction", err)
}

// keptItsTurn reports, after a commit, that no other writer can have come in between. Since
// Kafka 4 a commit raises the epoch by one. Another writer and a return from it take two.
func (w *writer) keptItsTurn(ctx context.Context) bool {
	producer, epoch, err := w.client.kgo.ProducerID(ctx)
	kept := err == nil && producer == w.producer && (epoch == w.epoch || epoch == w.epoch+1)
	w.epoch = epoch
	return kept
}

func (w *writer) abort(ctx context.Context) {
	if ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(ctx, abortTime)
		defer cancel()
		_ = w.client.kgo.EndTransaction(ctx, kgo.TryAbort) // Otherwise the next fence does it.
	}
}

// write sends the records in order, and no more than maxBytes at once unless that is one record.
func (w *writer) write(ctx context.Context, maxBytes int, groups [][]kgo.Record) error {
	chunk := make([]*kgo.Record, 0, len(groups[0])+1)
	sent, bytes := 0, 0
	for _, records := range groups {
		for i := range records {
			size := sizeOf(&records[i])
			if len(chunk) > 0 && bytes+size > maxBytes {
				if err := w.flush(ctx, chunk, sent); err != nil {
					return err
				}
				chunk, sent, bytes = chunk[:0], sent+len(chunk), 0
			}
			chunk, bytes = append(chunk, &records[i]), bytes+size
		}
	}
	return w.flush(ctx, chunk, sent)
}

// flush sends a chunk, before which so many records were sent, and waits for the verdicts.
func (w *writer) flush(ctx context.Context, chunk []*kgo.Record, sent int) error {
	var answered sync.WaitGroup
	failures := map[*kgo.Record]error{}
	promise := func(r *kgo.Record, err error) { // The client calls one at a time.
		if err != nil {
			failures[r] = err
		}
		answered.Done()
	}
	answered.Add(len(chunk))
	for _, r := range chunk {
		w.client.kgo.Produce(ctx, r, promise)
	}
	if err := w.client.kgo.Flush(ctx); err != nil {
		return w.explain("write to topic "+chunk[0].Topic, err)
	}
	answered.Wait()
	for i := 0; len(failures) > 0; i++ {
		first := chunk[i]
		cause := failures[first]
		if cause == nil {
			continue
		}
		f := &writeError{index: sent + i, topic: first.Topic, cause: cause, told: w.explain("write to topic "+first.Topic, cause)}
		for r := range failures {
			if r.Topic == first.Topic && r.Partition == first.Partition {
				f.together, f.bytes = f.together+1, f.bytes+sizeOf(r)
			}
		}
		return f
	}
	return nil
}

// patience ends a transaction for which connections keep failing. The client would try
// for as long as the route's timeout allows, and until then the status would say nothing.
type patience struct {
	mu       sync.Mutex
	failures int
	giveUp   context.CancelFunc
}

func (p *patience) watch(ctx context.Context) (context.Context, context.CancelFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	p.failures, p.giveUp = 0, cancel
	return ctx, cancel
}

// OnBrokerConnect implements [kgo.HookBrokerConnect].
func (p *patience) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil || p.giveUp == nil {
		return
	}
	p.failures++
	if p.failures > writerRetries {
		p.giveUp()
	}
}
