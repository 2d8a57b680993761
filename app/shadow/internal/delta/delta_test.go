package delta

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/store"
)

func prices(count int) (entries []Entry) {
	for i := range count {
		e := Entry{Key: fmt.Sprintf("price.é%d", i)}
		if i%5 != 0 {
			e.Value = fmt.Append(nil, i*37)
		}
		entries = append(entries, e)
	}
	return entries
}

func TestEntriesUnpackAsTheyWerePacked(t *testing.T) {
	for _, count := range []int{0, 1, 3, 5000} {
		got, err := Unpack(Pack(prices(count)))
		if err != nil || !reflect.DeepEqual(got, prices(count)) {
			t.Errorf("%d entries came back as %d, with %v", count, len(got), err)
		}
	}
}

func TestDigitsThatNeverRepeatStillShrink(t *testing.T) {
	var entries []Entry
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 200 {
		entries = append(entries, Entry{fmt.Sprint("k", i), fmt.Appendf(nil, `"%016x%016x"`, random.Uint64(), random.Uint64())})
	}
	if packed := len(Pack(entries)); packed > 200*24 {
		t.Errorf("200 values of 16 random bytes take %d", packed)
	}
}

func TestABatchThatNoOriginalMakesIsRefused(t *testing.T) {
	large := Entry{"k", []byte(`"` + strings.Repeat("v", MaxValue-2) + `"`)}
	for name, entries := range map[string][]Entry{
		"a control character":      {{"\x01west", []byte("true")}},
		"no JSON":                  {{"k", []byte("open")}},
		"too much":                 slices.Repeat([]Entry{large}, 10),
		"too much to even inflate": slices.Repeat([]Entry{large}, 100),
		"long keys that are alike": slices.Repeat([]Entry{{Key: strings.Repeat("k", MaxKey)}}, 5000),
	} {
		if _, err := Unpack(Pack(entries)); !errors.Is(err, store.ErrInvalid) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func FuzzUnpackedEntriesPackToTheSame(f *testing.F) {
	f.Add(Pack(prices(3)))
	f.Add(Pack(prices(100)))
	f.Fuzz(func(t *testing.T, packed []byte) {
		entries, err := Unpack(packed)
		if err != nil {
			return
		}
		if again, err := Unpack(Pack(entries)); err != nil || !reflect.DeepEqual(again, entries) {
			t.Errorf("%v came back as %v, with %v", entries, again, err)
		}
	})
}

// Nodes and hubs of different releases exchange these bytes.
const stableFrame = "\x01\x07\x01\x01t\x06\x01\x02\x01c\x10\x01r\x01\x03\x04\x00\x05\x06\x01d\x01\x07\x00\x03\x00\x01k\x011"

func TestAFrameHasItsStatedFormat(t *testing.T) {
	want := Frame{
		Ask: 7, Hello: true, Trouble: "t", Answer: 6, Position: Position{Revision{1, 2}, "c"}, Quota: 8, Refusal: "r",
		Batch: &Batch{From: Position{Revision: Revision{3, 4}}, To: Position{Revision{5, 6}, "d"}, Whole: true, Entries: Pack([]Entry{{"k", []byte("1")}})},
	}
	got, ok := DecodeFrame([]byte(stableFrame + "a later field"))
	if !ok || !reflect.DeepEqual(got, want) || string(want.Encode()) != stableFrame {
		t.Errorf("read %+v, and wrote %q", got, want.Encode())
	}
}

func FuzzADecodedFrameKeepsItsPositions(f *testing.F) {
	f.Add([]byte(stableFrame))
	f.Add([]byte(`{"version":"v1"}`))
	f.Fuzz(func(t *testing.T, signal []byte) {
		frame, ok := DecodeFrame(signal)
		if !ok {
			return
		}
		again, ok := DecodeFrame(frame.Encode())
		if !ok || again.Position != frame.Position || !reflect.DeepEqual(again.Batch, frame.Batch) {
			t.Errorf("%+v came back as %+v", frame, again)
		}
	})
}
