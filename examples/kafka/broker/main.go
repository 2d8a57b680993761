// Broker stands in for Kafka where there is none. It speaks Kafka's protocol, has
// the topic orders with three partitions, and keeps its records in memory.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kfake"
)

var listen = flag.String("listen", "127.0.0.1:9092", "the address to serve")

func main() {
	flag.Parse()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, "orders"),
		kfake.ListenFn(func(network, _ string) (net.Listener, error) { return net.Listen(network, *listen) }))
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	log.Print("ready at ", cluster.ListenAddrs()[0])
	<-ctx.Done()
}
