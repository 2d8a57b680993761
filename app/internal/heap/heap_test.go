package heap

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/wait"
)

const mib = 1 << 20

func TestOnlyALargeHeapOfBuffersIsCollectedSooner(t *testing.T) {
	for _, c := range []struct {
		name          string
		live, scanned int64
		want          int
	}{
		{"an idle node", 5 * mib, 2 * mib, 100},
		{"a drain of small messages", 30 * mib, 3 * mib, 100},
		{"blocks", 80 * mib, 3 * mib, 10},
		{"thousands of nodes", 500 * mib, 150 * mib, 60},
		{"nothing to scan", 1 << 40, 0, percentStep},
		{"no heap", 0, 0, 100},
	} {
		if got := percent(c.live, c.scanned); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestThePaceFollowsTheBuffersThatAreHeld(t *testing.T) {
	t.Setenv("GOGC", "")
	Pace()
	collected := func() uint64 {
		runtime.GC()
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	held := make([]byte, 80*mib)
	wait.Until(t, "collections come sooner, and the brake holds", func() bool { return collected() <= 10 && NewBrake().holds() })
	runtime.KeepAlive(held)
	wait.Until(t, "all is as before", func() bool { return collected() == defaultPercent && !NewBrake().holds() })
}

// brakeAt returns a brake for a heap with so many bytes in buffers.
func brakeAt(held int64, clients int) *Brake {
	b := NewBrake()
	b.buffers = new(atomic.Int64)
	b.buffers.Store(held)
	b.CountClients(func() int { return clients })
	return b
}

func TestABrakeBoundsWhatPassesInTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, passed := brakeAt(100*mib, 2), 0
		for began := time.Now(); time.Since(began) < 10*time.Second && passed < 100*mib; passed += 64 << 10 {
			b.Wait(64 << 10)
		}
		if passed < 39*mib || passed > 41*mib || b.Braked() != uint64(passed) {
			t.Errorf("%d bytes passed, and %d are counted", passed, b.Braked())
		}
	})
}

func TestABrakeSparesSmallWritesLargeFleetsAndAGenerousLimit(t *testing.T) {
	small, fleet := brakeAt(100*mib, 2), brakeAt(900*mib, 2000)
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2 << 30))
	generous := brakeAt(900*mib, 2)
	small.Wait(smallWrite)
	fleet.Wait(mib)
	generous.Wait(mib)
	if small.Braked()+fleet.Braked()+generous.Braked() > 0 {
		t.Errorf("braked %d, %d and %d bytes", small.Braked(), fleet.Braked(), generous.Braked())
	}
}
