package share

import "testing"

// flood has a node send messages of a size until it is refused, and returns what it holds.
func flood(r *rule, size int64) (holds span) {
	for r.admits(holds, Message{Size: size}) {
		holds, r.used = holds.plus(span{1, size}), r.used+size
	}
	return holds
}

func TestALoneNodeGetsMostOfAStreamAndTenFloodersLeaveRoomForAlarms(t *testing.T) {
	for _, fixed := range []int64{0, 16e6} {
		for _, size := range []int64{100, 1000, 50_000, 1e6} {
			r := rule{fixed: fixed, limit: 20e6}
			if got := flood(&r, size).Bytes; got < 15e6 || got > 16e6 {
				t.Errorf("with the share %d, a lone node gets %d bytes in messages of %d", fixed, got, size)
			}
			for range 9 {
				flood(&r, size)
			}
			if got := flood(&r, 300).Messages; got < 30 {
				t.Errorf("with the share %d, floods of %d bytes leave room for %d alarms", fixed, size, got)
			}
		}
	}
}

func TestAFleetOfEvenSendersCanUseNearlyAllOfAStream(t *testing.T) {
	const nodes, size = 2000, 10_000
	r := rule{limit: 4 << 30}
	for holds := (span{}); r.admits(holds, Message{Size: size}); holds = holds.plus(span{1, size}) {
		r.used += nodes * size
	}
	if r.used < r.limit/100*98 {
		t.Errorf("they stop at %d of %d bytes", r.used, r.limit)
	}
}

func TestNoMessageIsTooLargeForAShare(t *testing.T) {
	r := rule{fixed: 1000, limit: 20e6, used: 1e6}
	for _, m := range []Message{{Size: 1e6}, {Size: 4e6, Pack: true}} {
		if !r.admits(span{1, 1e6}, m) || r.admits(span{2, 2e6}, m) {
			t.Errorf("%+v must pass after one message, and not after two", m)
		}
	}
}

func TestAStreamThatNeverFillsLimitsOnlyByAFixedShare(t *testing.T) {
	holds, m := span{1000, 1 << 40}, Message{Size: 1000}
	if !(rule{used: 1 << 40}).admits(holds, m) || (rule{fixed: 1 << 30, used: 1 << 40}).admits(holds, m) {
		t.Error("the wrong rule limits")
	}
}

func TestAPackThatFitsOnlyInPartGoesOnlyIfItStartsARun(t *testing.T) {
	r, holds := rule{fixed: 1e6, limit: 20e6}, span{100, 100_000}
	if r.admits(holds, Message{Size: 2e6, Pack: true}) || !r.admits(holds, Message{Size: 2e6, Pack: true, StartsRun: true}) {
		t.Error("the wrong one goes")
	}
}
