package conn

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWatchdogGivesUpOnlyWhenNoBytesMove(t *testing.T) {
	const timeout = 45 * time.Second
	for name, test := range map[string]struct {
		in, out    int64 // bytes a second, for the first minute
		bulk       int64
		unanswered bool
		want       time.Duration // from the probe to the stall
	}{
		"silence":                         {want: 36 * time.Second},
		"a download":                      {in: 1, want: 96 * time.Second},
		"an upload":                       {out: 2000, want: 96 * time.Second},
		"an upload no larger than a ping": {out: 1, want: 36 * time.Second},
		"a large message":                 {bulk: 3 * StallBytes, want: 126 * time.Second},
		"a large message to a dead peer":  {bulk: 3 * StallBytes, unanswered: true, want: 36 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, ended := time.Now(), make(chan struct{})
				w := watchdog{timeout: timeout, done: ended, stalled: func(time.Duration) { close(ended) }}
				w.ping = func() bool {
					<-ended
					return false
				}
				w.progress = func() progress {
					seconds := int64(min(time.Since(began), time.Minute) / time.Second)
					return progress{in: test.in * seconds, out: test.out * seconds, unanswered: test.unanswered}
				}
				w.bulk.Store(test.bulk)
				first, second := w.probe(), w.probe()
				if first != second {
					t.Error("a second probe began while the first was under way")
				}
				<-ended
				if got := time.Since(began); got < test.want || got > test.want+timeout/20 {
					t.Errorf("it gave up after %v, want %v", got, test.want)
				}
			})
		})
	}
}
