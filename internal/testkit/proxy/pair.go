package proxy

import (
	"bytes"
	"context"
	"net"
	"time"

	"github.com/edgepost/edgepost/internal/backoff"
)

// pair is one forwarded connection.
type pair struct {
	proxy *Proxy
	open  context.Context // ends when the connection is closed
	close context.CancelFunc
	lost  bool // silent for good; guarded by the proxy's mutex
	up    int  // bytes that have gone to the server
}

// chunk is a piece of traffic on its way. One with no data is the end.
type chunk struct {
	data []byte
	due  time.Time
}

// from starts to read one end, and returns what is on its way from there.
func (c *pair) from(end net.Conn) <-chan chunk {
	way := make(chan chunk, 4096)
	c.proxy.running.Go(func() { c.take(end, way) })
	return way
}

// take reads no faster than the rate, so that the sender's socket fills up as
// it would on a slow link.
func (c *pair) take(from net.Conn, way chan<- chunk) {
	buf := make([]byte, 64<<10)
	var free time.Time // when the link has carried what was read so far
	for {
		size := len(buf)
		if rate, _, _ := c.settings(); rate > 0 {
			size = min(size, rate/20+1)
		}
		n, err := from.Read(buf[:size])
		rate, delay, silent := c.settings()
		if silent {
			return
		}
		if rate > 0 {
			// A little credit makes up for timers that fire late.
			if earliest := time.Now().Add(-10 * time.Millisecond); free.Before(earliest) {
				free = earliest
			}
			free = free.Add(time.Duration(n) * time.Second / time.Duration(rate))
			if !c.wait(free) {
				return
			}
		}
		select {
		case way <- chunk{data: bytes.Clone(buf[:n]), due: time.Now().Add(delay)}:
		case <-c.open.Done():
			return
		}
		if n == 0 && err != nil {
			return
		}
	}
}

func (c *pair) deliver(to net.Conn, way <-chan chunk, up bool) {
	for {
		var next chunk
		select {
		case next = <-way:
		case <-c.open.Done():
			return
		}
		if !c.wait(next.due) {
			return
		}
		if _, _, silent := c.settings(); silent {
			return
		}
		if !up && len(next.data) > 0 && c.losesReply() {
			c.close()
			return
		}
		n, cut := c.allow(len(next.data), up)
		if _, err := to.Write(next.data[:n]); err != nil || cut || n == 0 {
			c.close()
			return
		}
	}
}

func (c *pair) losesReply() bool {
	var cut func() bool
	c.proxy.locked(func() { cut = c.proxy.cutIf })
	return cut != nil && cut()
}

// allow says how many of n bytes may pass, and whether a cut follows them.
func (c *pair) allow(n int, up bool) (allowed int, cut bool) {
	p := c.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	if up == p.cutUp && n > 0 && p.cutAfter >= 0 {
		if cut = int64(n) >= p.cutAfter; cut {
			n, p.cutAfter = int(p.cutAfter), -1
		} else {
			p.cutAfter -= int64(n)
		}
	}
	if up {
		if p.ration > 0 && c.up+n >= p.ration {
			n, cut = max(p.ration-c.up, 0), true
		}
		c.up += n
	}
	p.bytes += int64(n)
	return n, cut
}

func (c *pair) settings() (rate int, delay time.Duration, silent bool) {
	p := c.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rate, p.delay, p.silent || c.lost
}

// wait reports false if the connection was closed before the time came.
func (c *pair) wait(until time.Time) bool {
	d := time.Until(until)
	return d <= 0 || backoff.Sleep(c.open, d)
}
