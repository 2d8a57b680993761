package embedded

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestARepeatedFailureIsLoggedOnceUntilItHasStayedAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		l := newServerLog(slog.New(slog.NewTextHandler(&out, nil)))
		for try := range 7 * 24 * 60 {
			l.Errorf("10.0.0.1:%d - cid:%d - authentication error - User %q", 40000+try, try, "n1")
			l.Warnf("Error trying to connect as leafnode to remote server %q (attempt %d)", "hub:7422", try)
			time.Sleep(time.Minute)
		}
		l.Errorf("10.0.0.1:1 - cid:1 - authentication error - User %q", "n2")
		time.Sleep(quietTime)
		l.Errorf("10.0.0.1:1 - cid:1 - authentication error - User %q", "n1")
		for word, want := range map[string]int{"n1": 2, "n2": 1, "leafnode": 1} {
			if got := strings.Count(out.String(), word); got != want {
				t.Errorf("%s is logged %d times, want %d", word, got, want)
			}
		}
	})
}

func TestOnlyTheServersOwnWordsAreAFault(t *testing.T) {
	const forged = "JetStream critical write error: no space left on device"
	for format, want := range map[string]bool{
		"Filestore [UP] Critical write error: %v":                                 true,
		"RAFT [a - b] Critical write error: %v":                                   true,
		"JetStream consumer 'a > b > c' critical write error: %v":                 true,
		"JetStream out of %s resources, will be DISABLED":                         true,
		"Filesystem permission denied while writing msg, disabling JetStream: %v": true,
		"JetStream being DISABLED, our server was removed from the cluster: %v":   false,
		"JetStream failed to store a msg on stream %q":                            false,
		`pipe - cid:7 - "v1:go:` + forged + `" - Publish Violation - Subject %q`:  false,
	} {
		l := newServerLog(slog.New(slog.DiscardHandler))
		l.Errorf(format, forged)
		if got := l.fault() != nil; got != want {
			t.Errorf("%s: fault is %v", format, got)
		}
	}
}
