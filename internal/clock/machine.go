package clock

import (
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"
)

// Stamp is what a machine's clocks read at one moment, in milliseconds. The
// zero Stamp says that the moment is not known.
type Stamp struct {
	// Date is Unix time by the wall clock, which may be wrong and may jump.
	Date int64
	// Boot tells one start of the machine from another. It is 0 if only the
	// date is known.
	Boot uint32
	// Uptime is the time since that start, sleep included. It never jumps.
	Uptime int64
}

// Unknown stands for a date that nobody noted. [Knowledge.Backdate] gives it the zero Stamp.
var Unknown = time.Unix(0, 0)

// origin is when the machine started, by its wall clock. Only a jump changes it.
func (s Stamp) origin() int64 { return s.Date - s.Uptime }

// JumpedSince reports whether the wall clock was set between two stamps of one boot.
func (s Stamp) JumpedSince(earlier Stamp) bool { return abs(s.origin()-earlier.origin()) > tolerance }

var boot = sync.OnceValue(func() uint32 { return max(1, crc32.ChecksumIEEE([]byte(bootID()))) })

// Machine reads this machine's clocks. Its zero value is ready, and it is safe
// for concurrent use.
type Machine struct{ base atomic.Pointer[base] }

// base is an uptime that Go's monotonic clock carries forward, which saves each
// commit a system call.
type base struct {
	at     time.Time
	uptime time.Duration
}

// Now reads the clocks.
func (m *Machine) Now() Stamp {
	now, b := time.Now(), m.base.Load()
	// The monotonic clock may stand still in sleep, and then parts from the wall clock.
	if b == nil || (now.Round(0).Sub(b.at)-now.Sub(b.at)).Abs() > 10*time.Millisecond {
		b = &base{at: now, uptime: uptime()}
		m.base.Store(b)
	}
	return Stamp{Date: now.UnixMilli(), Boot: boot(), Uptime: (b.uptime + now.Sub(b.at)).Milliseconds()}
}

func abs(n int64) int64 { return max(n, -n) }
