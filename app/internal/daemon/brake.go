package daemon

import (
	"path/filepath"

	"github.com/edgepost/edgepost/app/internal/heap"
	"github.com/edgepost/edgepost/app/internal/metric"
	"github.com/edgepost/edgepost/transport/embedded"
)

// startServer starts the process's own server, behind a brake that bounds its memory.
func (u *uplink) startServer(opts embedded.Options) (*embedded.Server, error) {
	brake := heap.NewBrake()
	opts.BeforeWrite = brake.Wait
	srv, err := embedded.Start(filepath.Join(string(u.settings.Data), "nats"), opts)
	if err != nil {
		return nil, err
	}
	brake.CountClients(func() int { return srv.NATS().NumClients() })
	u.proc.collectors = append(u.proc.collectors, metric.Collector(func(m metric.Sink) {
		m.Counter("server_braked_bytes_total", "Bytes that were slowed on their way into the embedded server, to bound its memory.", brake.Braked())
	}))
	return srv, nil
}
