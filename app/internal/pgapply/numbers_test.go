package pgapply

import (
	"bytes"
	"testing"
)

func TestASetIsStoredInTheShorterForm(t *testing.T) {
	t.Parallel()
	var whole, holed, alternate, few numbers
	whole.add(0, blockSize)
	holed.add(1, 100)
	holed.add(101, 3000)
	for n := 1; n < blockSize; n += 2 {
		alternate.add(n, n+1)
	}
	few.add(1, 2)
	few.add(9, 11)
	for set, want := range map[*numbers]string{
		&whole: "r\x00\x80\x20", &holed: "r\x01\x63\x01\xd3\x16", &few: "b\x02\x06",
		&alternate: "b" + string(bytes.Repeat([]byte{0xaa}, blockSize/8)),
	} {
		var read numbers
		if got := set.encode(); string(got) != want || read.decode(got) != nil || read != *set {
			t.Errorf("%q is stored as %q, or is not read back", want, got)
		}
	}
}

func FuzzAStoredSetIsRefusedOrReadBackTheSame(f *testing.F) {
	for _, seed := range []string{"", "r", "r\x00\x80\x20", "r\x00\x81\x20", "r\x3f\x02\x80", "b\x02\x06", "x"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		var set, again numbers
		if set.decode(stored) != nil {
			return
		}
		if encoded := set.encode(); again.decode(encoded) != nil || again != set || len(encoded) > len(stored) {
			t.Errorf("%q became %q", stored, encoded)
		}
	})
}
