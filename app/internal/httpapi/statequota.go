package httpapi

import (
	"context"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/metric"
	"github.com/edgepost/edgepost/store"
)

// scrapePatience keeps a store that hangs from holding up a scrape.
const scrapePatience = 2 * time.Second

// stateUse returns nil if the state has no quota.
func (h *handler[Tx]) stateUse(ctx context.Context) (use *api.StateUse, err error) {
	if h.opts.StateQuota > 0 {
		use = &api.StateUse{Quota: h.opts.StateQuota}
		err = h.view(ctx, func(data store.Data) (err error) {
			use.Bytes, err = h.stateQuota.Used(data)
			return err
		})
	}
	return use, err
}

// collectState leaves it to the node's own metrics to tell of a store that cannot be read.
func (h *handler[Tx]) collectState(m metric.Sink) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	if use, err := h.stateUse(ctx); err == nil && use != nil {
		m.Gauge("state_bytes", "What the key-value state uses of its quota.", float64(use.Bytes))
		m.Gauge("state_quota_bytes", "The key-value state's quota.", float64(use.Quota))
	}
}
