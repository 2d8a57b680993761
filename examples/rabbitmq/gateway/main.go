// Gateway stands in for an SMS provider, and prints what it would send. It
// answers a request whose Idempotency-Key it has seen as it did the first time,
// and sends nothing. A real one must keep those keys on disk.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"sync"
)

var listen = flag.String("listen", "127.0.0.1:8025", "the address to serve")

type gateway struct {
	mu   sync.Mutex
	seen map[string]bool
}

func main() {
	flag.Parse()
	log.Fatal(http.ListenAndServe(*listen, &gateway{seen: map[string]bool{}}))
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var sms struct{ To, Text string }
	err := json.NewDecoder(r.Body).Decode(&sms)
	key := r.Header.Get("Idempotency-Key")
	if err != nil || sms.To == "" || key == "" {
		http.Error(w, "an SMS needs a number and an Idempotency-Key", http.StatusBadRequest)
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.seen[key] {
		fmt.Printf("dropped a repeat to %s: %s\n", sms.To, sms.Text)
		return
	}
	g.seen[key] = true
	fmt.Printf("SMS to %s: %s\n", sms.To, sms.Text)
}
