package mqtt

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/edgepost/edgepost/app/internal/mqtt/client"
)

const (
	// No more than this is read ahead of the commits. The broker holds the rest.
	aheadBytes = 8 << 20
	// These are about what a message and a property take beside their text.
	messageOverhead, propertyOverhead = 512, 64

	// One commit takes no more, but for its last message. The store needs
	// several times a commit's size in memory.
	batchMessages = 1024
	batchBytes    = 2 << 20
)

// A readAhead receives messages while earlier ones are being committed.
type readAhead struct {
	// messages is closed when the connection has ended, and err then says why.
	messages chan *client.Message
	err      error
	room     *semaphore.Weighted
	stop     context.CancelFunc
	// filled is set whenever the socket is left unread for lack of room.
	filled atomic.Bool
}

func startReading(conn *client.Conn) *readAhead {
	ctx, stop := context.WithCancel(context.Background())
	r := &readAhead{messages: make(chan *client.Message, aheadBytes/messageOverhead), room: semaphore.NewWeighted(aheadBytes), stop: stop}
	go func() {
		defer close(r.messages)
		defer conn.Close()
		for r.err == nil {
			var m *client.Message
			m, r.err = conn.Receive()
			if r.err == nil && r.reserve(ctx, weight(m)) {
				r.messages <- m
			}
		}
	}()
	return r
}

// reserve waits for room, and reports false once messages are being discarded.
func (r *readAhead) reserve(ctx context.Context, size int64) bool {
	if r.room.TryAcquire(size) {
		return true
	}
	r.filled.Store(true)
	return r.room.Acquire(ctx, size) == nil
}

func weight(m *client.Message) int64 {
	size := messageOverhead + len(m.Topic) + len(m.Payload) + len(m.ContentType)
	for _, p := range m.Properties {
		size += propertyOverhead + len(p.Name) + len(p.Value)
	}
	return int64(min(size, aheadBytes))
}

// gather returns first and what else has arrived, up to a commit's worth, and
// reports whether it came to that much.
func (r *readAhead) gather(first *client.Message) (batch []*client.Message, lagged bool) {
	batch, size := []*client.Message{first}, weight(first)
	for len(batch) < batchMessages && size < batchBytes {
		if len(r.messages) == 0 {
			return batch, false
		}
		m := <-r.messages
		batch, size = append(batch, m), size+weight(m)
	}
	return batch, true
}

func (r *readAhead) release(batch []*client.Message) {
	for _, m := range batch {
		r.room.Release(weight(m))
	}
}

// discard reads on to the end of the connection. Closing a socket with data
// unread would reset it, and the broker could miss the last acknowledgements.
func (r *readAhead) discard() {
	r.stop()
	for open := true; open; {
		_, open = <-r.messages
	}
}
