// Warehouse applies order events that edgepost has read from Kafka. It keeps its
// state in the node, where a change commits together with the end of the message.
//
// Neither handler looks for duplicates or at versions, and each would do harm if
// it ran twice. The guards of their routes, in edgepost.toml, see to that.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"
)

var node = flag.String("node", "http://127.0.0.1:7420", "the edgepost node")

type event struct {
	EventID string `json:"eventId"`
	OrderID string `json:"orderId"`
	Version int    `json:"version"`
	Status  string `json:"status"`
	SKU     string `json:"sku"`
	Count   int    `json:"count"`
}

// errInvalid marks a failure that no retry can mend.
var errInvalid = errors.New("invalid event")

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	go consume("by-event", journal)
	go consume("by-version", advance)
	log.Print("ready for the events of ", *node)
	<-ctx.Done()
}

// journal lists the events that came for an order.
func journal(t *tx, e event) error {
	return appendTo(t, "journal/"+e.OrderID, e.EventID)
}

// advance takes an order one step further. A new order takes its goods from the stock.
func advance(t *tx, e event) error {
	if e.Status == "placed" {
		stock, found, err := get[int](t, "stock/"+e.SKU)
		switch {
		case err != nil:
			return err
		case !found:
			return fmt.Errorf("%w: there is no product %s", errInvalid, e.SKU) // a dead letter
		case stock < e.Count:
			return fmt.Errorf("only %d %s in stock", stock, e.SKU) // tried again later
		}
		t.set("stock/"+e.SKU, stock-e.Count)
	}
	return appendTo(t, "order/"+e.OrderID, e.Status)
}

func appendTo(t *tx, key, item string) error {
	items, _, err := get[[]string](t, key)
	if err != nil {
		return err
	}
	t.set(key, append(items, item))
	return nil
}

// consume runs for good, and waits while the node is away.
func consume(route string, handler func(*tx, event) error) {
	for {
		if err := handleNext(route, handler); err != nil {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}
}

func handleNext(route string, handler func(*tx, event) error) error {
	m, found, err := claim(route)
	if !found {
		return err
	}
	var e event
	if err := json.Unmarshal([]byte(m.Data), &e); err != nil {
		return fail(route, m, fmt.Errorf("%w: %w", errInvalid, err))
	}
	t := &tx{Done: []string{m.Lease}}
	err = handler(t, e)
	if err == nil {
		err = t.commit() // the handler's changes and the end of the message, or neither
	}
	if err != nil {
		fmt.Printf("%s: %s failed at attempt %d: %v\n", route, e.EventID, m.Attempt, err)
		return fail(route, m, err)
	}
	fmt.Printf("%s: %s applied: order %s, version %d, %s\n", route, e.EventID, e.OrderID, e.Version, e.Status)
	return nil
}
