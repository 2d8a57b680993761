package sim

import (
	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/outbox"
)

// What a record and a dead letter take of the quota, beyond their bytes.
const recordOverhead, deadOverhead = 40, 80

func (p *process) status() (s app.Status) {
	p.world.directly(func() (err error) {
		s, err = p.node.Status(p.ctx)
		return err
	})
	return s
}

// audit holds a sender's figures against its lists and its disk. They must
// agree at any moment.
func (p *process) audit() {
	if p.mem.failed.Load() {
		return
	}
	s := p.status().Outbox
	listed := map[outbox.State]uint64{}
	for _, r := range append(append(p.list("", ""), p.list("", "_replay")...), p.list(outbox.Dead, "")...) {
		listed[r.State]++
	}
	if s.Pending != listed[outbox.Pending] || s.Dead != listed[outbox.Dead] ||
		s.Unconfirmed+s.History != listed[outbox.Sent]+listed[outbox.Confirmed] {
		p.world.failf("%s counts %+v, and lists %v", p.machine.name, s.Counts, listed)
	}
	if held := p.machine.outboxBytes(); s.Bytes != held || s.HistoryBytes < 0 || s.HistoryBytes > held {
		p.world.failf("%s counts %+v, and holds %d bytes", p.machine.name, s.Counts, held)
	}
	// Setting a message aside is never refused, and takes a little more.
	if s.Bytes > s.Quota && !p.machine.parked {
		p.world.failf("%s holds %d bytes, and its quota is %d", p.machine.name, s.Bytes, s.Quota)
	}
}

func (m *machine) outboxBytes() (n int64) {
	held := m.disk.Load()
	for lane := range uint16(layout.MaxLanes) {
		for _, c := range held.log(lane, 1) {
			rec, _ := engine.OpenRecord(lane, c.seq(), c.value)
			n += int64(len(rec)) + recordOverhead
		}
	}
	for _, c := range held.keys.cells {
		if value, _ := engine.OpenKey([]byte(c.key), c.value); c.key[0] == layout.Outbox && nameIn(value) != "" {
			n += int64(len(value)) + deadOverhead
		}
	}
	return n
}
