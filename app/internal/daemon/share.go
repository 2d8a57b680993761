package daemon

import (
	"context"
	"path/filepath"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/metric"
	"github.com/edgepost/edgepost/app/internal/share"
)

// newShares divides a hub's up stream among its nodes.
func (u *uplink) newShares() *share.Shares {
	s := u.settings
	if s.NATS != "" && s.NodeShare > 0 {
		u.proc.log.Warn("beside your NATS server, --node-share holds back only packs: plain messages do not pass through the hub")
	}
	return share.New(share.Options{
		Stream: s.UpStream, Prefix: s.UpPrefix, Fixed: int64(s.NodeShare), Gated: s.NATS == "",
		File: filepath.Join(string(s.Data), "shares.json"), Logger: u.proc.log,
	})
}

// streamNodes says who fills a hub's up stream, and nothing of any other.
func (u *uplink) streamNodes(ctx context.Context, stream string) (nodes []api.StreamNode) {
	if u.shares == nil || stream != u.settings.UpStream {
		return nil
	}
	for _, n := range u.shares.Nodes(ctx) {
		nodes = append(nodes, api.StreamNode{Name: n.Name, Messages: uint64(n.Messages), Bytes: n.Bytes, Held: n.Held})
	}
	return nodes
}

func (d *daemon[Tx]) addShares() error {
	shares := d.uplink.shares
	if shares == nil {
		return nil
	}
	d.proc.parts = append(d.proc.parts, func(ctx context.Context) error { return shares.Run(ctx, d.uplink.link, d.node.FreeStreams) })
	d.proc.warnFrom("share", shares.Warnings)
	d.proc.collectors = append(d.proc.collectors, metric.Collector(shares.Collect))
	return nil
}
