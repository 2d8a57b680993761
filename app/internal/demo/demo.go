// Package demo tells the story of a shop and an SMS service in one process,
// with real stores and a real NATS server, and checks how it ends. It opens no
// port.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/outbox"
	"github.com/edgepost/edgepost/store"
)

// Run tells the story on out, with "sqlite" or "bolt" as the engine. It fails
// if the story does not end as promised.
func Run(ctx context.Context, engine string, out io.Writer) error {
	dir, err := os.MkdirTemp("", "edgepost-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if engine == "bolt" {
		return tell(ctx, boltOrders(), dir, out)
	}
	return tell(ctx, sqliteOrders(), dir, out)
}

// A story is one run of the demo. Its stops are called at the end, the last first.
type story[Tx any] struct {
	orders orderStore[Tx]
	dir    string
	out    io.Writer
	hub    *hub

	shopDB        store.DB[Tx]
	shop, service *app.Node[Tx]
	// ids has the ID of each buyer's message.
	ids   map[string]string
	stops []func() error

	mu    sync.Mutex
	texts []string // the buyers who got an SMS, in order
}

func tell[Tx any](ctx context.Context, b orderStore[Tx], dir string, out io.Writer) (err error) {
	s := &story[Tx]{orders: b, dir: dir, out: out, hub: &hub{dir: filepath.Join(dir, "hub")}, ids: map[string]string{}}
	s.stops = append(s.stops, s.hub.stop)
	defer func() {
		for _, stop := range slices.Backward(s.stops) {
			err = errors.Join(err, stop())
		}
	}()
	for _, chapter := range []func(context.Context) error{s.begin, s.sell, s.rollBack, s.goOffline, s.repeat, s.check} {
		if err := chapter(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *story[Tx]) say(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintf(s.out, format+"\n", args...)
}

func (s *story[Tx]) begin(ctx context.Context) (err error) {
	s.say("A shop and an SMS service each keep a %s store. Between them is a NATS hub.", s.orders.name)
	if err := s.hub.start(); err != nil {
		return err
	}
	s.shopDB, s.shop, err = s.startNode(ctx, "shop")
	if err != nil {
		return err
	}
	_, s.service, err = s.startNode(ctx, "sms")
	if err != nil {
		return err
	}
	route := inbox.Route{Name: "sms", Subject: "orders.created", Ordered: true}
	return s.service.HandleOutside(route, func(_ context.Context, m inbox.Message) error {
		s.say("   sms   to %s: thank you for your order", m.Data)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.texts = append(s.texts, string(m.Data))
		return nil
	})
}

func (s *story[Tx]) startNode(ctx context.Context, name string) (store.DB[Tx], *app.Node[Tx], error) {
	db, closeDB, err := s.orders.open(filepath.Join(s.dir, name+".db"))
	if err != nil {
		return nil, nil, err
	}
	s.stops = append(s.stops, closeDB)
	link, err := s.hub.dial()
	if err != nil {
		return nil, nil, err
	}
	s.stops = append(s.stops, link.Close)
	node, err := app.New(db, link, app.Config{Name: name, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- node.Run(ctx) }()
	s.stops = append(s.stops, func() error { cancel(); return <-done })
	return db, node, nil
}

var errDeclined = errors.New("the card was declined")

// order stores an order and enqueues its event in one transaction, which a
// failed payment then undoes.
func (s *story[Tx]) order(ctx context.Context, buyer string, payment error) error {
	return s.shopDB.Update(ctx, func(tx Tx) (err error) {
		if err := s.orders.add(ctx, tx, buyer); err != nil {
			return err
		}
		s.ids[buyer], err = s.shop.Enqueue(ctx, tx, outbox.Message{Subject: "orders.created", Data: []byte(buyer)})
		if err != nil {
			return err
		}
		return payment
	})
}

func (s *story[Tx]) sell(ctx context.Context) error {
	s.say("\n1. An order and its event commit in one transaction.")
	s.say("   shop  takes an order from buyer-1")
	if err := s.order(ctx, "buyer-1", nil); err != nil {
		return err
	}
	return await(ctx, s.service, "the first SMS", func(st app.Status) bool { return st.Inbox["sms"].Done >= 1 })
}

func (s *story[Tx]) rollBack(ctx context.Context) error {
	s.say("\n2. An order that is rolled back sends nothing.")
	if err := s.order(ctx, "buyer-2", errDeclined); !errors.Is(err, errDeclined) {
		return errors.Join(errors.New("the order that was to be rolled back went wrong"), err)
	}
	s.say("   shop  stores and enqueues buyer-2's order, but %v: both are undone", errDeclined)
	return nil
}

func (s *story[Tx]) goOffline(ctx context.Context) error {
	s.say("\n3. The link goes down, and the shop goes on selling.")
	if err := errors.Join(s.shop.Flush(ctx), s.hub.stop()); err != nil {
		return err
	}
	if err := await(ctx, s.shop, "the link to go down", func(st app.Status) bool { return st.Link.State == "down" }); err != nil {
		return err
	}
	for _, buyer := range []string{"buyer-3", "buyer-4", "buyer-5"} {
		s.say("   shop  takes an order from %s", buyer)
		if err := s.order(ctx, buyer, nil); err != nil {
			return err
		}
	}
	status, err := s.shop.Status(ctx)
	if err != nil {
		return err
	}
	s.say("   shop  has %d messages pending, and its link is %s", status.Outbox.Pending, status.Link.State)
	s.say("\n4. The link comes back, and what waited goes out in order.")
	if err := s.hub.start(); err != nil {
		return err
	}
	return await(ctx, s.service, "the backlog", func(st app.Status) bool { return st.Inbox["sms"].Done >= 4 })
}

func (s *story[Tx]) repeat(ctx context.Context) error {
	s.say("\n5. An event arrives twice, and is applied once.")
	s.say("   shop  sends buyer-3's event again")
	if err := s.shop.Flush(ctx); err != nil {
		return err
	}
	if _, err := s.shop.Outbox().Replay(ctx, outbox.Query{First: s.ids["buyer-3"], Last: s.ids["buyer-3"]}); err != nil {
		return err
	}
	return await(ctx, s.service, "the repeat", func(st app.Status) bool { return st.Inbox["sms"].Done+st.Inbox["sms"].Duplicates >= 5 })
}

// ending is what the story left behind.
type ending struct {
	orders, texts []string
	duplicates    uint64
}

func (s *story[Tx]) check(ctx context.Context) error {
	status, err := s.service.Status(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	e := ending{texts: slices.Clone(s.texts), duplicates: status.Inbox["sms"].Duplicates}
	s.mu.Unlock()
	err = s.shopDB.View(ctx, func(tx Tx) (err error) {
		e.orders, err = s.orders.list(ctx, tx)
		return err
	})
	if err == nil {
		err = e.check()
	}
	if err != nil {
		return err
	}
	s.say("   sms   has seen it before, and sends nothing")
	s.say("\nChecked: %d orders stored, %d SMS sent, %d duplicate dropped. Each buyer got one SMS, in order.", len(e.orders), len(e.texts), e.duplicates)
	return nil
}

func (e ending) check() error {
	want := []string{"buyer-1", "buyer-3", "buyer-4", "buyer-5"}
	switch {
	case !slices.Equal(e.orders, want):
		return fmt.Errorf("the shop holds orders from %v, and should from %v", e.orders, want)
	case !slices.Equal(e.texts, want):
		return fmt.Errorf("an SMS went to %v, and should have to %v", e.texts, want)
	case e.duplicates != 1:
		return fmt.Errorf("the SMS service met %d duplicates, and should have met one", e.duplicates)
	}
	return nil
}

func await[Tx any](ctx context.Context, node *app.Node[Tx], what string, reached func(app.Status) bool) error {
	for tick := time.Tick(10 * time.Millisecond); ; <-tick {
		status, err := node.Status(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
		if reached(status) {
			return nil
		}
	}
}
