package sim

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/history"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// wantCaught requires that some seed shows the fault, on nodes so sabotaged.
func (s simulation) wantCaught(t *testing.T, fault error, sabotage func(*process) (store.DB[*tx], transport.Link)) {
	t.Helper()
	for seed := range s.seeds {
		if err := s.run(t, seed, options{sabotage: sabotage}).err(); errors.Is(err, fault) {
			t.Logf("seed %d: %.300v", seed, err)
			return
		}
	}
	t.Errorf("no seed shows that %v", fault)
}

// splitDB commits a handler's writes first, and edgepost's own afterwards.
type splitDB struct {
	*memDB
	turn chan struct{}
}

func (db splitDB) Update(ctx context.Context, fn func(*tx) error) error {
	db.turn <- struct{}{}
	defer func() { <-db.turn }()
	var whole *image
	err := db.memDB.Update(ctx, func(t *tx) error {
		before := t.image
		err := fn(t)
		if len(t.rows.cells) > len(before.rows.cells) {
			whole, t.keys, t.logs = new(t.frozen()), before.keys, before.logs
		}
		return err
	})
	if err != nil || whole == nil {
		return err
	}
	return db.memDB.Update(ctx, func(t *tx) error { t.image = *whole; return nil })
}

func TestADedupRecordOutsideTheHandlersTransactionIsCaught(t *testing.T) {
	t.Parallel()
	messages.wantCaught(t, history.ErrRepeated, func(p *process) (store.DB[*tx], transport.Link) {
		if p.machine.reads == "" {
			return p.mem, p.link
		}
		return splitDB{p.mem, make(chan struct{}, 1)}, p.link
	})
}

// hastyLink reports messages as acknowledged as soon as it has taken them, and
// does not wait to hear more.
type hastyLink struct{ transport.Link }

type hastySession struct{ transport.Session }

type hastySource struct{ transport.Source }

func (l hastyLink) Session(ctx context.Context) (transport.Session, error) {
	s, err := l.Link.Session(ctx)
	return hastySession{s}, err
}

func (s hastySession) Send(ctx context.Context, stream string, src transport.Source) (uint64, error) {
	seq, _ := s.Session.Send(ctx, stream, hastySource{src})
	return seq, nil
}

func (s hastySource) Next(limit int) []transport.Message {
	next := s.Source.Next(limit)
	s.Source.Acked(len(next))
	return next
}

func (hastySource) Acked(int) {}

func TestProgressSavedBeforeTheAcknowledgementIsCaught(t *testing.T) {
	t.Parallel()
	messages.wantCaught(t, history.ErrLost, func(p *process) (store.DB[*tx], transport.Link) { return p.mem, hastyLink{p.link} })
}

// unsyncedDB writes to a cache, of which only every tenth commit reaches the
// disk. The cache goes with the process.
type unsyncedDB struct {
	*memDB
	disk    *disk
	commits *atomic.Int32
}

func (db unsyncedDB) Update(ctx context.Context, fn func(*tx) error) error {
	err := db.memDB.Update(ctx, fn)
	if err == nil && db.commits.Add(1)%10 == 0 {
		db.disk.Store(db.memDB.disk.Load())
	}
	return err
}

func TestSyncsTurnedOffAreCaught(t *testing.T) {
	t.Parallel()
	for _, fault := range []error{history.ErrLost, history.ErrState} {
		synced := map[*machine]*disk{}
		messages.wantCaught(t, fault, func(p *process) (store.DB[*tx], transport.Link) {
			if synced[p.machine] == nil {
				synced[p.machine] = newDisk()
			}
			p.machine.disk.Store(synced[p.machine].Load())
			return unsyncedDB{p.mem, synced[p.machine], new(atomic.Int32)}, p.link
		})
	}
}
