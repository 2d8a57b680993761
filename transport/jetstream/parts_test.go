package jetstream

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/transport"
	"github.com/edgepost/edgepost/transport/jetstream/internal/jsapi"
	"github.com/edgepost/edgepost/transport/jetstream/internal/unpack"
)

func TestACursorCountsOnlyGapsThatRetentionMayHaveMade(t *testing.T) {
	info := &jsapi.StreamInfo{}
	info.Config.Subjects, info.Config.Retention, info.State.FirstSeq = []string{"up.>"}, jsapi.ByLimits, 8
	for _, test := range []struct {
		filter  string
		away    bool
		pending uint64
		removed uint64
	}{{"up.a", false, 0, 0}, {"up.a", true, 0, 4}, {"up.a", false, 2, 4}, {"up.>", false, 0, 4}} {
		c := newCursor(info, test.filter)
		c.position.Seq, c.away, c.pending = 3, test.away, test.pending
		messages := []transport.Delivery{{Seq: 10}}
		c.advance(&messages[0], 0)
		if batch := c.endBatch(messages, info); batch.Removed != test.removed || batch.Position.Seq != 10 {
			t.Errorf("%+v: %d were removed, and the position is %d", test, batch.Removed, batch.Position.Seq)
		}
	}
}

func TestTheFarLimitIsDoubtedAfterTwoSilences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f farLimit
		expect := func(want int) {
			t.Helper()
			if got := f.trusted(); got != want {
				t.Fatalf("%d bytes are trusted, want %d", got, want)
			}
		}
		f.notePassed(200_000)
		expect(200_000)
		f.noteSilence()
		expect(usualPayload)
		f.noteSilence()
		expect(leastPayload)
		time.Sleep(doubtTime)
		expect(usualPayload)
	})
}

func TestPackingPausesAfterTwoLossesInARow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		losses := packLosses{logger: slog.New(slog.DiscardHandler)}
		losses.add()
		losses.clear()
		losses.add()
		if losses.tooMany() {
			t.Error("it pauses although a pack arrived between the losses")
		}
		losses.add()
		if !losses.tooMany() {
			t.Error("it does not pause")
		}
		time.Sleep(packingPause)
		if losses.tooMany() {
			t.Error("the pause does not end")
		}
	})
}

func TestAnOutageLogsEachCauseOnce(t *testing.T) {
	var text strings.Builder
	log := stateLog{logger: slog.New(slog.NewTextHandler(&text, nil)), told: map[string]bool{}}
	for port, cause := range []string{"refused", "refused", "timeout", "refused"} {
		log.down(fmt.Errorf("port %d: %w", port, errors.New(cause)), true)
	}
	if got := strings.Count(text.String(), "link is down"); got != 2 {
		t.Errorf("%d warnings, want 2:\n%s", got, &text)
	}
}

func TestTheStatusListsOnlyTheLatestPacksThatWereSetAside(t *testing.T) {
	stats := unpackStats{logger: slog.New(slog.DiscardHandler)}
	for seq := range uint64(unpack.MaxAside + 5) {
		stats.add(unpack.Counts{Aside: []unpack.Aside{{Seq: seq}}})
	}
	if s := stats.status; s.SetAside != unpack.MaxAside+5 || len(s.Aside) != unpack.MaxAside || s.Aside[0].Seq != 5 {
		t.Errorf("the status is %+v", s)
	}
}

func TestALockedMapReturnsTheValueThatAnUpdateReplaces(t *testing.T) {
	var m lockedMap[string, int]
	m.set("a", 2)
	old := m.update("a", func(n int) int { return n + 1 })
	if old != 2 || m.get("a") != 3 || m.get("b") != 0 {
		t.Errorf("it was %d, and the map is %v", old, m.values)
	}
}
