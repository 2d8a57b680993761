package sqltables

import (
	"testing"
	"time"

	"github.com/edgepost/edgepost/internal/wire"
)

// commits returns a function whose result changes whenever another connection
// has committed. The pragma compares only on one connection.
func (s *site) commits() func() int {
	conn := must(s.app.Conn(s.Context()))
	s.Cleanup(func() { _ = conn.Close() })
	return func() (version int) {
		if err := conn.QueryRowContext(s.Context(), `PRAGMA data_version`).Scan(&version); err != nil {
			s.Fatal(err)
		}
		return version
	}
}

func TestAnIdleNodeCommitsNothing(t *testing.T) {
	s := newSite(t)
	s.start()
	s.deliver("left alone", wire.TTL, "1h")
	s.untilValue(`SELECT count(*) FROM edgepost_receive WHERE expires_at > 0`, "1")
	commits := s.commits()
	before := commits()
	// A review comes once a minute, so the test asks for one.
	must(s.tables.expiry.expire(t.Context()))
	time.Sleep(2*clockCheck + idlePause)
	if commits() != before {
		t.Error("the node committed")
	}
}
