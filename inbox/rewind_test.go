package inbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/transport"
)

func (n *node) reread(opts inbox.RewindOptions, want inbox.Rewound) {
	n.t.Helper()
	got, err := n.Reread(context.Background(), "r", opts)
	n.ok(err)
	if got != want {
		n.t.Fatalf("the rewind %+v gave %+v, want %+v", opts, got, want)
	}
}

func TestARewindSaysWhereItReallyStartsAndWhatItWillDo(t *testing.T) {
	onEngines(t, func(_ *testing.T, n *node) {
		stream := n.script()
		stream.publish(numbered(1), numbered(2))
		floorTime := stream.stream[1].Time
		n.cfg.Floor = transport.Position{Stream: "S", Created: time.Unix(1, 0), Seq: 2, Time: floorTime}
		n.ok(n.open().Handle(route(), n.record))
		n.reread(inbox.RewindOptions{}, inbox.Rewound{FloorSeq: 2, FloorTime: floorTime, Waits: "the inbox is not running"})

		n.run()
		stream.publish(numbered(3))
		n.reach(counts{done: 1})
		clipped := inbox.Rewound{FloorSeq: 2, FloorTime: floorTime}
		for i, c := range []struct {
			opts inbox.RewindOptions
			want inbox.Rewound
		}{
			{inbox.RewindOptions{Force: true}, clipped},
			{inbox.RewindOptions{Seq: 2}, clipped},
			{inbox.RewindOptions{Since: floorTime}, clipped},
			{inbox.RewindOptions{Seq: 3}, inbox.Rewound{}},
			{inbox.RewindOptions{Since: floorTime.Add(1)}, inbox.Rewound{}},
		} {
			n.reread(c.opts, c.want)
			n.reach(counts{done: 1, duplicates: uint64(i + 1)})
		}
		n.reread(inbox.RewindOptions{Seq: 3, Forget: true}, inbox.Rewound{Reapplies: true})
		n.reach(counts{done: 2, duplicates: 5})
		n.wrote("3", "3")

		n.open().reread(inbox.RewindOptions{Seq: 3}, inbox.Rewound{Waits: "the route is in the store, but not registered"})
		n.link, n.cfg.Floor.Created = nil, time.Unix(100, 0) // The stream was re-created since.
		n.ok(n.open().Handle(route(), n.record))
		n.run()
		n.eventually(func() string {
			return map[bool]string{true: "it is not running"}[n.status("r").Stalled != "there is no link"]
		})
		n.reread(inbox.RewindOptions{}, inbox.Rewound{Waits: "there is no link"})
	})
}
