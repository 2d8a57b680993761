// Produce writes each line of standard input to the topic orders, with the
// event's orderId as the record's key.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var broker = flag.String("broker", "127.0.0.1:9092", "a Kafka broker")

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var records []*kgo.Record
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var event struct{ OrderID string }
		if err := json.Unmarshal(lines.Bytes(), &event); err != nil {
			return fmt.Errorf("line %d: %w", len(records)+1, err)
		}
		records = append(records, kgo.KeyStringRecord(event.OrderID, lines.Text()))
	}
	if err := lines.Err(); err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(*broker), kgo.DefaultProduceTopic("orders"), kgo.RecordDeliveryTimeout(20*time.Second))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(context.Background(), records...).FirstErr()
}
