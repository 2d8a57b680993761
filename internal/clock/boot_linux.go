package clock

import (
	"crypto/rand"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// bootID is random where /proc is hidden, so each process then counts as a boot.
func bootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return rand.Text()
	}
	return string(id)
}

func uptime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &t) // Each kernel that Go runs on has this clock.
	return time.Duration(t.Nano())
}
