package enrol

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/joinfile"
	"github.com/edgepost/edgepost/internal/ids"
)

func TestTheScreenChangesOnlyTheSubjectsOfOldCommandsHoweverTheTextIsCut(t *testing.T) {
	t.Parallel()
	series, guessed := ids.NewSeries(), time.Unix(0, 500)
	delivery := func(subject string, n uint64, stored int, data string) string {
		headers := fmt.Sprintf("NATS/1.0\r\nA: b\r\nNats-Msg-Id: %s\r\n\r\n", ids.ID{Series: series, N: n}.Replay(1))
		return fmt.Sprintf("HMSG %s 1 $JS.ACK.DOWN.c.1.2.3.%d.0 %d %d\r\n%s%s\r\n", subject, stored, len(headers), len(headers)+len(data), headers, data)
	}
	old := delivery("down.p.valve", 7, 600, "")
	unchanged := "PING\r\n" + delivery("down.p.valve", 8, 600, old) + delivery("down.p.valve", 7, 400, "") + delivery("up.p.level", 7, 600, "x") +
		delivery("down.p._edgepost.receipt", 6, 600, "{}") + fmt.Sprintf("MSG down.p.valve 1 %d\r\n%s\r\n", len(old), old)
	text := unchanged + old + delivery("down.all.price", 1, 600, "\r\n") + unchanged
	want := unchanged + delivery("_edgepost.__", 7, 600, "") + delivery("_edgepost.____", 1, 600, "\r\n") + unchanged

	g := &gate{layout: joinfile.Layout{Up: "up", Down: "down"}, registry: &Registry{nodes: map[string]enrolment{
		"p": {Past: &past{Committed: lastNumbers{series.String(): 7}, Guessed: guessed}},
	}}}
	for size := 1; size <= len(text); size++ {
		var got strings.Builder
		w := g.screen(&got, "p")
		for piece := range slices.Chunk([]byte(text), size) {
			_, err := w.Write(piece)
			must(t, err)
		}
		if got.String() != want {
			t.Fatalf("in pieces of %d bytes it became\n%q, want\n%q", size, got.String(), want)
		}
	}
}
