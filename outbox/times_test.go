package outbox

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/edgepost/edgepost/internal/clock"
	"github.com/edgepost/edgepost/internal/testkit/natstest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
	"github.com/edgepost/edgepost/transport"
)

// machine is one boot of a machine whose wall clock is wrong by so many milliseconds.
type machine struct {
	boot  uint32
	ahead atomic.Int64
	asks  atomic.Int32
}

func newMachine(boot uint32, date time.Time) *machine {
	m := &machine{boot: boot}
	m.ahead.Store(time.Until(date).Milliseconds())
	return m
}

func (m *machine) bend(s clock.Stamp) clock.Stamp {
	if s.Boot != 0 {
		s.Boot, s.Date = m.boot, s.Date+m.ahead.Load()
	}
	return s
}

// machineLink reads the real server's time by the machine's clock.
type machineLink struct {
	transport.Link
	machine *machine
}

type machineSession struct {
	transport.Session
	machine *machine
	ahead   *atomic.Int64 // the machine's error at the latest reading
}

func (l machineLink) Session(ctx context.Context) (transport.Session, error) {
	s, err := l.Link.Session(ctx)
	ahead := new(atomic.Int64)
	ahead.Store(l.machine.ahead.Load())
	return machineSession{s, l.machine, ahead}, err
}

func (s machineSession) BrokerTime() clock.Reading {
	r := s.Session.(clock.Teller).BrokerTime()
	if r.Own.Boot != 0 {
		r.Own.Boot, r.Own.Date = s.machine.boot, r.Own.Date+s.ahead.Load()
	}
	return r
}

func (s machineSession) AskTime(ctx context.Context, stream string) error {
	s.machine.asks.Add(1)
	s.ahead.Store(s.machine.ahead.Load())
	return s.Session.(clock.Teller).AskTime(ctx, stream)
}

func (r *rig) openOn(m *machine) {
	r.open(Config{})
	read := r.clock.read
	r.clock.read = func() clock.Stamp { return m.bend(read()) }
	r.link = machineLink{r.link, m}
	r.must(r.storage.view(r.t.Context(), func(t *txn) error { return r.times.load(t.keys) }))
}

// span is when something happened, by the true clock. The zero span is no time.
type span struct{ from, to time.Time }

// putTimed returns the span of the commit, with room for the broker's round trip.
func (r *rig) putTimed(m Message) span {
	from := time.Now()
	r.put(m)
	return span{from.Add(-time.Second), time.Now().Add(time.Second)}
}

func (r *rig) wantTimes(want ...span) {
	r.t.Helper()
	r.flush()
	got := r.server.Messages("S")
	if len(got) != len(want) {
		r.t.Fatalf("the stream has %d messages, want %d", len(got), len(want))
	}
	for i, m := range got {
		if at := wire.TimeOf(m.Headers); at.Before(want[i].from) || at.After(want[i].to) {
			r.t.Errorf("message %d has the time %q, want %v to %v", i, m.Headers[wire.Time], want[i].from, want[i].to)
		}
	}
}

func TestAMessageKeepsItsTimeThroughRestartsRetriesAndReplays(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		given := time.Date(1969, 7, 20, 22, 17, 40, 123_456_789, time.FixedZone("", 2*3600))
		written := time.Now().AddDate(0, 0, -7).Truncate(time.Millisecond)
		ids := r.put(Message{Subject: "s.a", Time: given}, Message{Subject: "s.a", Written: written}, msg("now"))
		rec, err := r.Lookup(t.Context(), ids[2])
		r.must(err)
		r.must(r.Park(t.Context(), ids[2]))
		r.run(Config{})
		r.flush()
		r.must(r.RetryDead(t.Context(), ids[2]))
		given = given.Truncate(time.Millisecond)
		want := []span{{given, given}, {written, written}, {rec.Enqueued, rec.Enqueued}}
		r.wantTimes(want...)
		_, err = r.Replay(t.Context(), Query{First: ids[0], Last: ids[1]})
		r.must(err)
		r.wantTimes(append(want, want[:2]...)...)

		if got := r.server.Messages("S")[0].Headers[wire.Time]; got != "1969-07-20T20:17:40.123Z" {
			t.Errorf("the header is %q", got)
		}
		if _, err := r.try(Message{Subject: "s.a", Time: given.AddDate(9000, 0, 0)}); !errors.Is(err, store.ErrInvalid) {
			t.Errorf("a time in the year 10969 got %v", err)
		}
		r.stop()
		if s := r.status(); s.Clock != "" || r.remembersClock() {
			t.Errorf("a right clock was found wrong: %q", s.Clock)
		}
	})
}

func (r *rig) remembersClock() (yes bool) {
	r.must(r.storage.view(r.t.Context(), func(t *txn) error {
		stored, err := optional(t.keys, clockKey())
		yes = stored != nil
		return err
	}))
	return yes
}

func TestAWrongClockIsCorrectedBackToTheMachinesStart(t *testing.T) {
	for name, date := range map[string]time.Time{"1970": time.Unix(60, 0), "behind": time.Now().Add(-time.Hour), "ahead": time.Now().AddDate(3, 0, 0)} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, r *rig) {
				m := newMachine(1, date)
				r.openOn(m)
				want := []span{r.putTimed(msg("before a restart"))}
				given := date.Truncate(time.Millisecond)
				r.put(Message{Subject: "s.a", Time: given})
				r.openOn(m)
				r.start()
				want = append(want, span{given, given}, r.putTimed(msg("after it")))
				r.wantTimes(want...)
				if s := r.status(); !strings.Contains(s.Clock, "the broker's") || (s.ClockAheadSeconds > 0) != (name == "ahead") {
					t.Errorf("the status says %q, and %v seconds", s.Clock, s.ClockAheadSeconds)
				}
				if n := m.asks.Load(); n != 0 {
					t.Errorf("the broker was asked for the time %d times", n)
				}

				m.ahead.Store(0)
				for range 2 {
					want = append(want, r.putTimed(msg("after NTP")))
					r.wantTimes(want...)
				}
				if s := r.status(); s.Clock != "" || m.asks.Load() != 1 {
					t.Errorf("after NTP the status says %q, and the broker was asked %d times", s.Clock, m.asks.Load())
				}
			})
		})
	}
}

func TestAnEarlierBootsTimesAreCorrectedOrLeftOut(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		linked := newMachine(1, time.Unix(60, 0))
		r.openOn(linked)
		r.start()
		want := []span{r.putTimed(msg("sent"))}
		r.flush()
		wait.Until(t, "the clock's error is stored with no stop", r.remembersClock)
		r.openOn(linked)
		want = append(want, r.putTimed(msg("waits for a later boot")))
		if at := r.TimeOf(msg("local")); time.Since(at).Abs() > time.Minute {
			t.Errorf("after a restart with no link, the time is %v", at)
		}

		r.openOn(newMachine(2, time.Unix(60, 0)))
		r.put(msg("never learnt"))
		if s := r.status(); !strings.Contains(s.Clock, "1970") || !r.TimeOf(msg("local")).IsZero() {
			t.Errorf("with no true time, the status says %q", s.Clock)
		}
		r.openOn(newMachine(3, time.Now().AddDate(1, 0, 0)))
		r.put(msg("yet to come"))

		r.openOn(newMachine(4, time.Unix(60, 0)))
		r.start()
		r.wantTimes(append(want, span{}, span{})...)
	})
}

// brokerClock tells a time that is so far ahead of the node's.
type brokerClock struct {
	now     clock.Stamp // the node's
	ahead   time.Duration
	reading clock.Reading
	asks    int
}

func (b *brokerClock) BrokerTime() clock.Reading { return b.reading }

func (b *brokerClock) AskTime(context.Context, string) error {
	b.asks++
	b.reading = clock.Between(b.now, b.now, time.UnixMilli(b.now.Date).Add(b.ahead))
	return nil
}

func TestABrokerThatContradictsTheClockIsAskedEverMoreRarely(t *testing.T) {
	b := &brokerClock{now: clock.Stamp{Date: time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC).UnixMilli(), Boot: 1}}
	ts := &times{clock: &clocks{read: func() clock.Stamp { return b.now }}, control: &control{}, teller: b, known: clock.Recall(nil, b.now)}
	connect := func(ahead time.Duration) {
		b.ahead = ahead
		_ = b.AskTime(t.Context(), "S")
		b.asks = 0
	}
	// send sends a batch each second, and returns how far the last one's time is shifted.
	send := func(length time.Duration) (shift time.Duration) {
		for range length / time.Second {
			b.now.Date, b.now.Uptime = b.now.Date+1000, b.now.Uptime+1000
			d := ts.forBatch(t.Context(), "S")
			shift = d.timeOf(b.now).Sub(time.UnixMilli(b.now.Date))
		}
		return shift
	}

	connect(-time.Hour)
	if shift := send(24 * time.Hour); shift != -time.Hour || b.asks != 13 {
		t.Errorf("in a day of disagreement it asked %d times, and shifts by %v", b.asks, shift)
	}
	connect(0)
	if shift := send(time.Hour); shift != 0 || b.asks != 0 {
		t.Errorf("with right clocks it asked %d times, and shifts by %v", b.asks, shift)
	}
	connect(-time.Hour)
	send(20 * time.Second)
	b.ahead = 0
	if shift := send(10 * time.Second); shift != 0 {
		t.Errorf("after the broker's clock was set it shifts by %v", shift)
	}
}

func TestEnqueuedIsTheDateOfTheEnqueueWhateverWasWritten(t *testing.T) {
	eachEngine(t, func(t *testing.T, r *rig) {
		r.open(Config{})
		before := time.Now().Truncate(time.Millisecond)
		written := before.AddDate(0, 0, -7)
		r.put(Message{Subject: "s.a", Written: written}, Message{Subject: "s.a", Written: clock.Unknown})
		page, err := r.List(t.Context(), Query{State: Pending, Since: before})
		r.must(err)
		if len(page.Records) != 2 || page.Records[0].Enqueued.Before(before) || page.Records[1].Enqueued.Before(before) {
			t.Errorf("since %v there are %+v", before, page.Records)
		}
		r.start()
		r.wantTimes(span{written, written}, span{})
	})
}

func TestTheTimeNeverMakesAMessageTooLarge(t *testing.T) {
	const limit = 2000
	for name, c := range map[string]struct {
		cfg    Config
		server string
		stream int32
	}{"node": {cfg: Config{MaxMessageSize: limit}, stream: limit}, "server": {server: "max_payload: 2000"}, "stream": {stream: limit}} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(_ *testing.T, r *rig) {
				r.useServer(natstest.Options{Config: c.server}, natstest.Stream{Adjust: func(s *natsjs.StreamConfig) { s.MaxMsgSize = c.stream }})
				r.run(c.cfg)
				want := []span{r.putTimed(padded("fits", limit-baseHeaderSize-41)), {}}
				r.put(padded("largest", limit-baseHeaderSize))
				r.wantTimes(want...)
			})
		})
	}
}

func TestARecordThatEndsAtItsFlagsKeepsItsDate(t *testing.T) {
	e := entry{msg: msg("a"), enqueued: 1769846400000, stamp: clock.Stamp{Date: 1769846400000}}
	rec := e.encode()
	for _, absent := range []int{1, 2} { // the kind of time, and whether version 0 counts
		if got := decodeEntry(store.Entry{Value: rec[:len(rec)-absent]}); !got.whole() || got.stamp != e.stamp || got.enqueued != e.enqueued {
			t.Errorf("without its last %d bytes it is %+v", absent, got)
		}
	}
}

func FuzzDecodeEntry(f *testing.F) {
	for _, e := range []entry{
		{msg: msg("a")},
		{msg: msg("a"), enqueued: 9},
		{msg: msg("a"), enqueued: 9, stamp: clock.Stamp{Date: 1}},
		{msg: msg("a"), enqueued: 9, stamp: clock.Stamp{Date: 1, Boot: 2, Uptime: 3}},
		{msg: msg("a"), enqueued: 1, stamp: clock.Stamp{Date: 1, Boot: 1<<32 - 1, Uptime: 1<<40 - 1}},
		{msg: Message{Subject: "a", Time: time.Unix(-1, 0).UTC()}},
	} {
		if got := decodeEntry(store.Entry{Value: e.encode()}); got.stamp != e.stamp || got.enqueued != e.enqueued || !got.msg.Time.Equal(e.msg.Time) {
			f.Errorf("stored %+v, and read %+v", e, got)
		}
		f.Add(e.encode())
	}
	f.Fuzz(func(t *testing.T, rec []byte) {
		e := decodeEntry(store.Entry{Value: rec})
		if again := decodeEntry(store.Entry{Value: e.encode()}); e.whole() && string(again.encode()) != string(e.encode()) {
			t.Errorf("%+v changes to %+v when it is stored again", e, again)
		}
	})
}
