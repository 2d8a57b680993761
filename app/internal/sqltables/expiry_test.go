package sqltables

import (
	"testing"
	"time"

	"github.com/edgepost/edgepost/inbox"
)

func TestAStampNeverMakesARowLookFresherThanItIs(t *testing.T) {
	t.Parallel()
	x := expiry{now: func() time.Time { return time.Unix(1000, 0) }}
	for want, cases := range map[int64][]inbox.Handed{
		0:    {{Left: time.Hour}, {Known: true}, {Known: true, Left: -time.Second}},
		1001: {{Known: true, Left: 1999 * time.Millisecond}},
	} {
		for _, h := range cases {
			if got := x.stamp(h); got != want {
				t.Errorf("%+v is stamped %d, want %d", h, got, want)
			}
		}
	}
}
