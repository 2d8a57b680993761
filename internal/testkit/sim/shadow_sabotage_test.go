package sim

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// meddlingDB changes each transaction after its function has run.
type meddlingDB struct {
	*memDB
	meddle func(t *tx, before image, err error) error
}

func (db meddlingDB) around(fn func(*tx) error) func(*tx) error {
	return func(t *tx) error {
		t.image = t.frozen()
		before := t.image
		return db.meddle(t, before, fn(t))
	}
}

func (db meddlingDB) Update(ctx context.Context, fn func(*tx) error) error {
	return db.memDB.Update(ctx, db.around(fn))
}

func (db meddlingDB) Batch(ctx context.Context, fn func(*tx) error) error {
	return db.memDB.Batch(ctx, db.around(fn))
}

func meddling(meddle func(t *tx, before image, err error) error) func(*process) (store.DB[*tx], transport.Link) {
	return func(p *process) (store.DB[*tx], transport.Link) { return meddlingDB{p.mem, meddle}, p.link }
}

func TestValuesThatOutlastARollbackAreCaught(t *testing.T) {
	t.Parallel()
	for _, fault := range []error{errWritten, errMixed} {
		shadows.wantCaught(t, fault, meddling(func(t *tx, before image, err error) error {
			if errors.Is(err, errChangedMind) {
				t.model, err = before.model, nil
			}
			return err
		}))
	}
}

func TestValuesThatCommitWithoutTheHandlersWritesAreCaught(t *testing.T) {
	t.Parallel()
	shadows.wantCaught(t, errMirror, meddling(func(t *tx, before image, err error) error {
		t.rows = before.rows
		return err
	}))
}

func TestACommitThatNobodyHearsOfIsCaught(t *testing.T) {
	t.Parallel()
	for _, fault := range []error{errApart, errFigures, errAsleep} {
		shadows.wantCaught(t, fault, meddling(func(t *tx, _ image, err error) error {
			t.listeners = nil
			return err
		}))
	}
}

func TestAStoreThatFallsBackToOlderValuesIsCaught(t *testing.T) {
	t.Parallel()
	shadows.wantCaught(t, errWentBack, func(p *process) (store.DB[*tx], transport.Link) {
		var first *image
		return meddling(func(t *tx, before image, err error) error {
			if first != nil && len(before.rows.cells) > len(first.rows.cells) {
				t.image, first = *first, nil
			} else if first == nil {
				first = &before
			}
			return err
		})(p)
	})
}

// meddlingLink has its sessions signal through a function.
type meddlingLink struct {
	transport.Link
	signal func(context.Context, *session, transport.Message) error
}

type meddlingSession struct {
	*session
	through *meddlingLink
}

func (l *meddlingLink) Session(ctx context.Context) (transport.Session, error) {
	s, err := l.Link.Session(ctx)
	if err != nil {
		return nil, err
	}
	return meddlingSession{s.(*session), l}, nil
}

func (s meddlingSession) Signal(ctx context.Context, m transport.Message) error {
	return s.through.signal(ctx, s.session, m)
}

var subjects = wire.Fleet{Up: wire.DefaultUp, Down: wire.DefaultDown}

func TestValuesSentToAnotherNodeAreCaught(t *testing.T) {
	t.Parallel()
	shadows.wantCaught(t, errForeign, func(p *process) (store.DB[*tx], transport.Link) {
		return p.mem, &meddlingLink{p.link, func(ctx context.Context, s *session, m transport.Message) error {
			if m.Subject == subjects.Values("n1") {
				_ = s.Signal(ctx, transport.Message{Subject: subjects.Values("n0"), Data: m.Data})
			}
			return s.Signal(ctx, m)
		}}
	})
}

func TestFramesFromAnIdleNodeAreCaught(t *testing.T) {
	t.Parallel()
	shadows.wantCaught(t, errRestless, func(p *process) (store.DB[*tx], transport.Link) {
		var frame atomic.Pointer[transport.Message]
		// It sends its latest frame again with each report.
		return p.mem, &meddlingLink{p.link, func(ctx context.Context, s *session, m transport.Message) error {
			if isFrame(m) {
				frame.Store(&m)
			} else if again := frame.Load(); again != nil {
				_ = s.Signal(ctx, *again)
			}
			return s.Signal(ctx, m)
		}}
	})
}
