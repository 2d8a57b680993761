package conn

import (
	"net"
	"testing"
)

// peer is a connection whose other end acts before Write has returned.
type peer struct {
	net.Conn
	got func()
}

func (p peer) Write(b []byte) (int, error) {
	p.got()
	return len(b), nil
}

func TestBytesAreCountedBeforeTheBrokerCanAnswerThem(t *testing.T) {
	var counts Traffic
	var seen uint64
	s := socket{Conn: peer{got: func() { seen = counts.Total() }}, traffic: &counts}
	if _, err := s.Write(make([]byte, 1000)); err != nil || seen != 1000 || counts.Total() != 1000 {
		t.Errorf("%d bytes were counted on arrival and %d afterwards, want 1000; error %v", seen, counts.Total(), err)
	}
}
