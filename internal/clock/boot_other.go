//go:build !linux && !darwin

package clock

import (
	"crypto/rand"
	"time"
)

// On these systems each process counts as a boot.
var started = time.Now()

func bootID() string { return rand.Text() }

func uptime() time.Duration { return time.Since(started) }
