package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/internal/metric"
)

// expiryLogInterval is how often the log tells of a certificate near its end.
const expiryLogInterval = time.Hour

// reloadable is a part of the process that can read its files again.
type reloadable struct {
	// reload keeps what the part had if it fails.
	reload func() error
	// certificates reads those in the part's files.
	certificates func() []validity
}

// reloader has the parts read their files again on SIGHUP, and watches the
// certificates that they then use.
type reloader struct {
	log     *slog.Logger
	hangups <-chan os.Signal
	parts   []reloadable

	mu sync.Mutex
	// inUse is by part. It lags the files while a part refuses them.
	inUse   [][]validity
	failure error
}

// add is called once the part has read its files, and before run.
func (r *reloader) add(part reloadable) {
	r.parts, r.inUse = append(r.parts, part), append(r.inUse, part.certificates())
}

func (r *reloader) run(ctx context.Context) error {
	checks := time.Tick(expiryLogInterval)
	for {
		for _, warning := range r.expiryWarnings(ctx) {
			r.log.Warn(warning)
		}
		select {
		case <-r.hangups:
			r.reload()
		case <-checks:
		case <-ctx.Done():
			return nil
		}
	}
}

// reload reloads every part, even if another fails.
func (r *reloader) reload() {
	var failure error
	inUse := r.certificatesByPart()
	for i, part := range r.parts {
		if err := part.reload(); err != nil {
			failure = errors.Join(failure, err)
		} else {
			inUse[i] = part.certificates()
		}
	}
	r.mu.Lock()
	r.inUse, r.failure = inUse, failure
	r.mu.Unlock()
	if failure != nil {
		r.log.Error("a file could not be reloaded, so what it held before stays in use", "error", failure)
		return
	}
	r.log.Info("reloaded")
}

func (r *reloader) certificatesByPart() [][]validity {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.inUse)
}

func (r *reloader) failureWarnings(context.Context) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		return nil
	}
	cause := strings.ReplaceAll(r.failure.Error(), "\n", "; ")
	return []string{"A file could not be reloaded, so what it held before stays in use: " + cause}
}

func (r *reloader) expiryWarnings(context.Context) (warnings []string) {
	for _, v := range slices.Concat(r.certificatesByPart()...) {
		if warning := v.warning(time.Now()); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func (r *reloader) collect(m metric.Sink) {
	const help = "When a certificate that is in use expires."
	for _, v := range slices.Concat(r.certificatesByPart()...) {
		m.Gauge("certificate_expiry_timestamp_seconds", help, float64(v.until.Unix()), "setting", v.setting)
	}
}
