package daemon

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/edgepost/edgepost/app/internal/liveness"
	"github.com/edgepost/edgepost/store"
)

// probesPerTimeout lets a few probes in a row fail, or one take most of the
// watchdog's timeout, before the process is killed.
const probesPerTimeout = 5

// systemd speaks to the service manager that NOTIFY_SOCKET names, if any.
type systemd struct {
	log      *slog.Logger
	complain sync.Once
}

// addSystemd comes last, so that the node is ready when its parts start.
func (d *daemon[Tx]) addSystemd() error {
	manager := &systemd{log: d.log}
	d.proc.parts = append(d.proc.parts, manager.announce)
	switch timeout, err := sd.SdWatchdogEnabled(false); {
	case err != nil:
		d.log.Warn("systemd's watchdog will not be fed", "error", err)
	case timeout > 0:
		d.proc.parts = append(d.proc.parts, func(ctx context.Context) error {
			manager.feedWatchdog(ctx, timeout/probesPerTimeout, d.probe)
			return nil
		})
	}
	return nil
}

func (d *daemon[Tx]) probe(ctx context.Context) error { return liveness.Check(ctx, d.node) }

// announce is apart from the watchdog, so that a probe that hangs does not hide
// a stop.
func (s *systemd) announce(ctx context.Context) error {
	s.notify(sd.SdNotifyReady)
	<-ctx.Done()
	s.notify(sd.SdNotifyStopping)
	return nil
}

// feedWatchdog falls silent while the probe fails or hangs. A full disk counts
// as alive: a restart frees nothing, and the node drains best undisturbed.
func (s *systemd) feedWatchdog(ctx context.Context, every time.Duration, probe func(context.Context) error) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for failing := false; ; {
		err := probe(ctx)
		if ctx.Err() != nil {
			return
		}
		alive := err == nil || errors.Is(err, store.ErrFull)
		if alive {
			s.notify(sd.SdNotifyWatchdog)
		}
		switch {
		case alive && failing:
			s.log.Info("the health check passes again")
		case !alive && !failing:
			s.log.Error("the health check fails; if that lasts, systemd's watchdog ends the process", "error", err)
		}
		failing = !alive
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (s *systemd) notify(state string) {
	if _, err := sd.SdNotify(false, state); err != nil {
		s.complain.Do(func() { s.log.Warn("systemd cannot be notified", "state", state, "error", err) })
	}
}
