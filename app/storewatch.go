package app

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/store"
)

const (
	// healthInterval is how often a running node checks its store. The check
	// is what finds a replaced file while nothing is being committed.
	healthInterval = time.Second
	// slowWrite is longer than a sound commit takes, even on a slow card.
	slowWrite = 5 * time.Second
)

// StoreStatus says what is wrong with a node's store. It is zero if nothing is.
type StoreStatus struct {
	// Stalled says why commits wait or fail.
	Stalled string `json:"stalled,omitempty"`
	// WritingSeconds is how long the node's own transaction has been open, if
	// that is what holds the others up.
	WritingSeconds float64 `json:"writing_seconds,omitempty"`
	// RetainedBytes cannot be reused while a reader holds an old snapshot open.
	// They are outside the quotas. Less than 8 MiB counts as none.
	RetainedBytes int64 `json:"retained_bytes,omitempty"`
}

// healthReporter is a store that can say what is wrong with it, as both engines can.
type healthReporter interface{ Health() store.Health }

// storeWatch is the part that tells of the store's troubles.
type storeWatch struct {
	db  healthReporter
	log *slog.Logger
}

func (w storeWatch) status(s *Status) { s.Store = storeStatusOf(w.db.Health()) }

func storeStatusOf(h store.Health) StoreStatus {
	s := StoreStatus{RetainedBytes: h.Retained}
	switch {
	case h.Failed != nil:
		s.Stalled = h.Failed.Error()
	case h.Blocked >= slowWrite:
		s.Stalled = fmt.Sprintf("commits have waited %v for the write lock, which another program or connection holds: end its transaction",
			h.Blocked.Truncate(time.Second))
	case h.Writing >= slowWrite:
		s.WritingSeconds = h.Writing.Truncate(time.Second).Seconds()
		s.Stalled = fmt.Sprintf("a transaction of this process has been open for %v, and other commits wait for it: its code or the disk is stuck",
			h.Writing.Truncate(time.Second))
	case h.DiskFull:
		s.Stalled = "the disk is full"
	}
	return s
}

// run logs each trouble of the store as it begins and ends. It fails once
// the store takes no more commits, since only opening it again can help.
func (w storeWatch) run(ctx context.Context) error {
	var before StoreStatus
	for backoff.Sleep(ctx, healthInterval) {
		health := w.db.Health()
		if health.Failed != nil {
			return health.Failed
		}
		now := storeStatusOf(health)
		w.logChange(before, now)
		before = now
	}
	return nil
}

func (w storeWatch) logChange(before, now StoreStatus) {
	switch {
	case now.Stalled != "" && before.Stalled == "":
		w.log.Warn("the store is stalled", "cause", now.Stalled)
	case now.Stalled == "" && before.Stalled != "":
		w.log.Info("the store is no longer stalled")
	}
	switch {
	case now.RetainedBytes > 0 && before.RetainedBytes == 0:
		w.log.Warn("the store grows beyond its quotas, since a reader holds a transaction open: end it", "retained_bytes", now.RetainedBytes)
	case now.RetainedBytes == 0 && before.RetainedBytes > 0:
		w.log.Info("no reader holds the store's space any more")
	}
}
