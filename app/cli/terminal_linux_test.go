package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edgepost/edgepost/internal/testkit/testlog"
)

// onTerminal starts a command whose output goes to a pseudo-terminal. end
// interrupts it, and returns its exit status.
func onTerminal(t *testing.T, stdin io.Reader, args ...string) (await func(text string), end func() int) {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("there are no pseudo-terminals: %v", err)
	}
	t.Cleanup(func() { master.Close() })
	fd := int(master.Fd())
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0) != nil {
		t.Fatalf("the pseudo-terminal cannot be unlocked: %v", err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { terminal.Close() })
	var screen testlog.Buffer
	go func() { _, _ = io.Copy(&screen, master) }()

	ctx, cancel := context.WithCancel(t.Context())
	status := make(chan int, 1)
	go func() { status <- Run(ctx, args, stdin, terminal, terminal) }()
	await = func(text string) {
		t.Helper()
		eventually(t, fmt.Sprintf("%q on the terminal", text), func() bool { return strings.Contains(screen.String(), text) })
	}
	return await, func() int { cancel(); return <-status }
}

func TestATerminalShowsProgressAndAWatchedStatus(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bolt")
	n.start()
	n.says("paused", "outbox", "pause")
	watched, endWatch := onTerminal(t, nil, "status", "--watch", "--data", n.data)
	watched("\x1b[H\x1b[JNode ")
	watched("nothing pending")

	lines, feed := io.Pipe()
	published, endPublish := onTerminal(t, lines, "publish", "a", "--file", "-", "--data", n.data)
	fmt.Fprint(feed, "1\n2\n")
	published("] Committed 2 messages so far")
	feed.Close()
	published(" \rCommitted 2 messages.")
	watched("2 messages pending")

	flushed, endFlush := onTerminal(t, nil, "flush", "--data", n.data)
	flushed("] Waiting for 2 messages: sending is paused")
	if watch, publish, flush := endWatch(), endPublish(), endFlush(); watch != 0 || publish != 0 || flush != 1 {
		t.Errorf("the exit statuses are %d, %d and %d, want 0, 0 and 1", watch, publish, flush)
	}
}
