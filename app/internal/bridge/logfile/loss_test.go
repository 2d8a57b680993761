package logfile

import (
	"strings"
	"testing"
	"time"
)

func TestAFileThatIsRotatedAwayBeforeItsTurnIsReported(t *testing.T) {
	t.Parallel()
	inRig(t, Options{Pattern: "app.log*"}, func(r *rig) {
		r.add("app.log.1", "lost\n")
		r.add("app.log", "a\n")
		// The outbox is full until the node is stopped.
		r.onCommit = func(records int) int {
			if records == 0 {
				return -1
			}
			r.onCommit = nil
			r.remove("app.log.1")
			r.rename("app.log", "app.log.2")
			r.add("app.log.1", "longer\n")
			r.add("app.log", "b\n")
			return 0
		}
		r.start()
		r.settle()
		r.expect("a longer b", "app.log.1:1: rows are lost")
	})
}

func TestAFileWhoseRowsWereEditedIsSentAgainAndTheLogSaysSo(t *testing.T) {
	t.Parallel()
	inRig(t, Options{}, func(r *rig) {
		r.add("app.log", numbered(1, 1000))
		r.start()
		edited := numbered(1, 499) + "corrected-row\n" + numbered(501, 1000)
		r.replace("app.log", edited)
		r.settle()
		r.expect(numbered(1, 1000) + edited)
		r.stop()
		if !strings.Contains(r.log.String(), "read from its start") {
			t.Errorf("the log has %q", r.log.String())
		}
	})
}

func TestRowsThatAreGoneAreReportedOnce(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ before, want string }{
		{"a\n", "app.log:2: rows may be missing"},
		{"a\nhalf", "app.log:2: rows are lost"},
		{"", "app.log.1.xz:1: rows may be missing"},
	} {
		inRig(t, Options{}, func(r *rig) {
			r.add("app.log", c.before)
			r.start()
			r.stop()
			r.add("app.log", "unread\n")
			r.copyTruncate("app.log", "app.log.1")
			r.remove("app.log.1")
			r.add("app.log.1.xz", "\xfd7zXZ\x00")
			r.add("app.log", "z\n")
			r.start()
			r.start()
			r.expect(c.before[:min(len(c.before), 2)]+"z", c.want)
		})
	}
}

func TestAFileThatIsWrittenAnewWithTheSameLongStartLosesNothing(t *testing.T) {
	t.Parallel()
	for name, busy := range map[string]bool{"the logger pauses": false, "it never does": true} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Options{}, func(r *rig) {
				first, second := numbered(1, 3000), numbered(1, 200)+numbered(5001, 6600)
				r.add("app.log", first)
				r.start()
				r.truncate("app.log", 0)
				r.add("app.log", second)
				for range 2 * longWait / time.Second {
					if busy {
						r.add("app.log", "more\n")
						second += "more\n"
					}
					r.pass(time.Second)
				}
				r.expect(first + second)
			})
		})
	}
}
