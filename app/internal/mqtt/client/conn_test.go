package client

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
)

// accepted returns a connection whose broker has answered with connack, and
// from then on only counts pings.
func accepted(t *testing.T, connack string) (c *Conn, broker net.Conn, pings *atomic.Int64) {
	socket, broker := net.Pipe()
	pings = new(atomic.Int64)
	go func() {
		for in := bufio.NewReader(broker); ; {
			p, err := v5.ReadPacket(in)
			switch {
			case err != nil:
				return
			case p.Type == v5.CONNECT:
				_, _ = io.WriteString(broker, connack)
			case p.Type == v5.PINGREQ:
				pings.Add(1)
			}
		}
	}()
	c, err := connect(t.Context(), socket, Config{ClientID: "c", MaxPayload: 10}, V5)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c, broker, pings
}

const plainConnack = "\x20\x03\x00\x00\x00"

func TestAConnectionStaysAliveWhileNobodyReceives(t *testing.T) {
	for connack, interval := range map[string]time.Duration{plainConnack: keepAlive, "\x20\x06\x00\x00\x03\x13\x00\x05": 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			c, broker, pings := accepted(t, connack)
			go func() { _, _ = broker.Write(publish("", 0)) }()
			time.Sleep(time.Hour)
			if m, err := c.Receive(); err != nil || m.ID != 7 || pings.Load() < int64(time.Hour/interval) {
				t.Errorf("after %d pings in an hour, got %+v, %v", pings.Load(), m, err)
			}
		})
	}
}

func TestASilentBrokerEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _, _ := accepted(t, plainConnack)
		start := time.Now()
		if _, err := c.Receive(); !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(start) > time.Minute {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestATakeoverIsToldFromOtherEnds(t *testing.T) {
	c, broker, _ := accepted(t, plainConnack)
	go func() { _, _ = io.WriteString(broker, "\xe0\x01\x8e") }()
	if _, err := c.Receive(); !errors.Is(err, ErrTakenOver) {
		t.Errorf("got %v", err)
	}
}

func TestASessionThatTheBrokerWillNotKeepIsFleeting(t *testing.T) {
	for connack, want := range map[string]bool{plainConnack: false, "\x20\x08\x00\x00\x05\x11\x00\x00\x00\x00": true} {
		if c, _, _ := accepted(t, connack); c.Session().Fleeting != want {
			t.Errorf("%q gave %+v", connack, c.Session())
		}
	}
}
