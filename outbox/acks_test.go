package outbox

import (
	"math"
	"slices"
	"testing"
)

func TestPlainMessagesAfterPacksKeepAProofOfTheirOwn(t *testing.T) {
	t.Parallel()
	const packs = math.MaxUint64
	for _, c := range []struct{ sends, kept []uint64 }{
		{[]uint64{5, packs}, []uint64{packs}},
		{[]uint64{packs, 7, 9}, []uint64{packs, 9}},
		{[]uint64{packs, packs}, []uint64{packs}},
	} {
		var s streamAcks
		for _, seq := range c.sends {
			s.prove(proof{seq: seq}, nil)
		}
		if !slices.EqualFunc(s.proofs, c.kept, func(p proof, seq uint64) bool { return p.seq == seq }) {
			t.Errorf("after %v the proofs are %+v, want %v", c.sends, s.proofs, c.kept)
		}
	}
}
