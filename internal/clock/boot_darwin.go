package clock

import (
	"crypto/rand"
	"time"

	"golang.org/x/sys/unix"
)

// bootID is random where a sandbox hides it, so each process then counts as a boot.
func bootID() string {
	id, err := unix.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return rand.Text()
	}
	return id
}

func uptime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // Unlike Go's, this clock goes on in sleep.
	return time.Duration(t.Nano())
}
