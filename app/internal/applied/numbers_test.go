package applied

import (
	"bytes"
	"testing"
)

func TestASetIsStoredInTheShorterForm(t *testing.T) {
	t.Parallel()
	var whole, holed, alternate, few Numbers
	whole.Add(0, BlockSize)
	holed.Add(1, 100)
	holed.Add(101, 3000)
	for n := 1; n < BlockSize; n += 2 {
		alternate.Add(n, n+1)
	}
	few.Add(1, 2)
	few.Add(9, 11)
	for set, want := range map[*Numbers]string{
		&whole: "r\x00\x80\x20", &holed: "r\x01\x63\x01\xd3\x16", &few: "b\x02\x06",
		&alternate: "b" + string(bytes.Repeat([]byte{0xaa}, BlockSize/8)),
	} {
		var read Numbers
		if got := set.Encode(); string(got) != want || read.Decode(got) != nil || read != *set {
			t.Errorf("%q is stored as %q, or is not read back", want, got)
		}
	}
}

func FuzzAStoredSetIsRefusedOrReadBackTheSame(f *testing.F) {
	for _, seed := range []string{"", "r", "r\x00\x80\x20", "r\x00\x81\x20", "r\x3f\x02\x80", "b\x02\x06", "x"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		var set, again Numbers
		if set.Decode(stored) != nil {
			return
		}
		if encoded := set.Encode(); again.Decode(encoded) != nil || again != set || len(encoded) > len(stored) {
			t.Errorf("%q became %q", stored, encoded)
		}
	})
}
