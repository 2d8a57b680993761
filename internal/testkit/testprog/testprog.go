// Package testprog finds the programs that tests start, and ports for them.
package testprog

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

// Path returns where a program is installed. Without it a test is skipped,
// except in CI.
func Path(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name+" is not installed")
	return ""
}

// Missing skips a test that lacks a program, or fails it in CI.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Address returns an address on loopback that stays free until the test ends,
// however often a program binds it and lets it go.
//
// Its port lies below those that the system hands out. A UDP socket with the
// same number keeps other tests from choosing it, in any process.
func Address(t testing.TB) string {
	t.Helper()
	address, claim, err := Reserve()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { claim.Close() })
	return address
}

// Reserve is [Address] for a program that outlives a test. The address stays free
// until the claim is closed.
func Reserve() (address string, claim io.Closer, err error) {
	const lowest, systemsLowest = 10_000, 32_768
	for range 100 {
		address := "127.0.0.1:" + strconv.Itoa(lowest+rand.N(systemsLowest-lowest))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		if l, err := net.Listen("tcp", address); err == nil && l.Close() == nil {
			return address, claim, nil
		}
		claim.Close()
	}
	return "", nil, fmt.Errorf("no port from %d to %d is free on loopback", lowest, systemsLowest-1)
}
