package app

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"math/bits"
	"time"

	"golang.org/x/time/rate"

	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/version"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/transport"
)

const (
	// reportInterval is the longest that a linked node is silent. At some 300
	// bytes a report, that comes to under 100 kB a day.
	reportInterval = 5 * time.Minute
	// quietInterval takes its place while sending is paused or over budget.
	quietInterval = time.Hour
	// lookInterval is how often a node looks whether it has news.
	lookInterval = 5 * time.Second
)

// Report is what a node tells its hub of itself.
type Report struct {
	Version string `json:"version"`
	// Pending is the outbox's backlog, and OldestSeconds its age.
	Pending       uint64  `json:"pending"`
	OldestSeconds float64 `json:"oldest_seconds"`
	// Bytes is the part of the outbox's Quota that cannot be given up.
	Bytes int64 `json:"bytes"`
	Quota int64 `json:"quota"`
	// Dead counts the dead letters of both directions.
	Dead uint64 `json:"dead"`
	// Dropped counts the messages that the node dropped on purpose, and
	// Missing those that it knows to be lost for good.
	Dropped uint64 `json:"dropped"`
	Missing uint64 `json:"missing"`
}

// reportSignal is a report on its way.
type reportSignal struct {
	Report
	// Run tells apart two processes that use one name.
	Run string `json:"run"`
	// Next is the most seconds until the next report, or 0 if the node stops.
	Next int64 `json:"next"`
}

// differs reports whether an operator would want to hear of the change now.
func (r Report) differs(from Report) bool {
	// A few messages are always on their way.
	backlog := func(r Report) int { return bits.Len64(r.Pending / 100) }
	stuck := func(r Report) bool { return r.OldestSeconds > lookInterval.Seconds() }
	return r.Dead != from.Dead || r.Missing != from.Missing || backlog(r) != backlog(from) || stuck(r) != stuck(from)
}

// eachSession calls fn for each session that can carry signals, until ctx or
// the link ends. The context that fn gets also ends with the session.
func (n *Node[Tx]) eachSession(ctx context.Context, fn func(context.Context, transport.Signaler) error) {
	for failures := 0; ctx.Err() == nil; {
		session, err := n.link.Session(ctx)
		signaler, ok := session.(transport.Signaler)
		if err != nil || !ok {
			return
		}
		during, cancel := context.WithCancel(ctx)
		go func() {
			select {
			case <-session.Done():
				cancel()
			case <-during.Done():
			}
		}()
		if err := fn(during, signaler); err != nil && during.Err() == nil {
			failures++
			backoff.Sleep(during, backoff.Delay(failures, time.Second, reportInterval))
		}
		cancel()
	}
}

// report keeps the hub informed. Nothing is stored or queued for that: a node
// that is offline simply says nothing.
func (n *Node[Tx]) report(ctx context.Context) {
	run := rand.Text()[:8]
	n.eachSession(ctx, func(during context.Context, s transport.Signaler) error {
		last, err := n.reportDuring(during, s, run)
		if ctx.Err() != nil {
			parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			return n.reportStop(parting, s, last)
		}
		return err
	})
}

// reportStop says that the node stops, and with what. The hub shows that for as
// long as the node is off. If the store cannot be read, the last figures stand.
func (n *Node[Tx]) reportStop(ctx context.Context, s transport.Signaler, last reportSignal) error {
	if status, err := n.Status(ctx); err == nil {
		last.Report = reportOf(status)
	}
	last.Next = 0
	return n.signal(ctx, s, last)
}

// reportDuring returns the last report that it made.
func (n *Node[Tx]) reportDuring(ctx context.Context, s transport.Signaler, run string) (reportSignal, error) {
	last := reportSignal{Run: run}
	called := make(chan struct{}, 1)
	calls := []string{wire.RollCallSubject(n.cfg.DownPrefix, n.cfg.Name), wire.RollCallSubject(n.cfg.DownPrefix, wire.Everyone)}
	err := s.Listen(ctx, calls, func(transport.Message) {
		select {
		case called <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return last, err
	}

	news := rate.NewLimiter(rate.Every(reportInterval), 10)
	looks := time.NewTicker(lookInterval)
	defer looks.Stop()
	var sentAt time.Time
	for due := true; ; {
		status, err := n.Status(ctx)
		if err != nil {
			return last, err
		}
		now, interval := reportOf(status), n.reportInterval(status)
		if due || time.Since(sentAt) >= min(interval, time.Duration(last.Next)*time.Second) ||
			interval == reportInterval && now.differs(last.Report) && news.Allow() {
			last.Report, last.Next, sentAt = now, int64(interval.Seconds()), time.Now()
			if err := n.signal(ctx, s, last); err != nil {
				return last, err
			}
		}
		select {
		case <-called:
			due = true
		case <-looks.C:
			due = false
		case <-ctx.Done():
			return last, nil
		}
	}
}

func (n *Node[Tx]) reportInterval(s Status) time.Duration {
	interval := reportInterval
	if out := s.Outbox; out.Paused || out.Budget > 0 && out.BudgetUsed >= out.Budget {
		interval = quietInterval
	}
	return max(interval, n.cfg.Outbox.Linger)
}

func (n *Node[Tx]) signal(ctx context.Context, s transport.Signaler, r reportSignal) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return s.Signal(ctx, transport.Message{Subject: wire.ReportSubject(n.cfg.UpPrefix, n.cfg.Name), Data: data})
}

func reportOf(s Status) Report {
	out := s.Outbox
	r := Report{
		Version: version.String(),
		Pending: out.Pending, OldestSeconds: float64(int64(out.OldestSeconds)),
		Bytes: out.Bytes - out.HistoryBytes, Quota: out.Quota,
		Dead:    out.Dead,
		Dropped: out.Dropped.Expired + out.Dropped.Replaced + out.Dropped.Overflow + out.Dropped.Dead,
	}
	for _, route := range s.Inbox {
		r.Dead += route.Dead
	}
	for _, gap := range out.Missing {
		r.Missing += gap.Count
	}
	return r
}
