package httpapi

import (
	"bytes"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/edgepost/edgepost/app/internal/web"
)

// metrics makes its registry anew, so a node that nobody scrapes has none.
func (h *handler[Tx]) metrics(*web.Request) (any, error) {
	registry := prometheus.NewRegistry()
	process := collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})
	for _, c := range append([]prometheus.Collector{process}, h.collectors...) {
		if err := registry.Register(c); err != nil {
			return nil, err
		}
	}
	families, err := registry.Gather()
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	for _, f := range families {
		if _, err := expfmt.MetricFamilyToText(&text, f); err != nil {
			return nil, err
		}
	}
	kind := string(expfmt.NewFormat(expfmt.TypeTextPlain))
	return web.Reply{Status: http.StatusOK, Type: kind, Body: &text, Size: int64(text.Len())}, nil
}
