package ids_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/ids"
)

func TestAnIDReadsBackWithOrWithoutAReplaySuffix(t *testing.T) {
	id := ids.ID{Series: ids.NewSeries(), N: 42}
	for _, s := range []string{id.String(), id.Replay(1), id.Replay(1 << 63)} {
		if got, ok := ids.Parse(s); !ok || got != id {
			t.Errorf("Parse(%q) = %v, %v", s, got, ok)
		}
	}
}

func FuzzOnlyTheOneSpellingParses(f *testing.F) {
	const series = "ep.0123456789abcdef"
	for _, tail := range []string{"", ".", ".1", ".0", ".01", ".+1", ".1.r", ".1.rz", ".1.x", ".99999999999999999999"} {
		f.Add(series + tail)
	}
	f.Add("ep.01234567\n\n\n\n\n\n\n\n.1")
	f.Fuzz(func(t *testing.T, s string) {
		id, ok := ids.Parse(s)
		if ok && (id.N == 0 || s != id.String() && !strings.HasPrefix(s, id.String()+".r")) {
			t.Errorf("%q was read as %v", s, id)
		}
	})
}

func FuzzOnlyTheOneSpellingOfABoundedSpanParses(f *testing.F) {
	const series = "ep.0123456789abcdef"
	for _, tail := range []string{".1", ".1-", ".1-1", ".2-1", ".1-02", ".1-+2", ".1.rz-2", ".1-65536", ".1-65537", ".1-2-3"} {
		f.Add(series + tail)
	}
	f.Fuzz(func(t *testing.T, s string) {
		span, ok := ids.ParseSpan(s)
		_, single := ids.Parse(s)
		if ok && (single || span.Count < 1 || span.Count > ids.MaxSpan || s != fmt.Sprint(span.First, "-", span.First.N+uint64(span.Count)-1)) {
			t.Errorf("%q was read as %+v", s, span)
		}
	})
}
