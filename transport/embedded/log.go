package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// storingEnded finds the formats of the lines after which a stream, a consumer or
// all of JetStream takes no more writes. NATS has no other way to tell of them all.
// It is bound to the start, since a line about a client begins with its address
// and goes on with a name that the client chose.
var storingEnded = regexp.MustCompile(`^(Filestore|RAFT|JetStream|File ?system) .*([Cc]ritical write error|will be DISABLED|disabling JetStream)`)

// serverLog replaces the server's own logger, which would end the
// process at a fatal error. It also learns of the server's faults.
type serverLog struct {
	logger   *slog.Logger
	starting atomic.Bool           // any error of a full disk is then a fault
	first    atomic.Pointer[error] // the first fault
	faulted  chan struct{}         // closed once first is set

	mu   sync.Mutex
	seen map[string]time.Time // when each line last came
}

func newServerLog(logger *slog.Logger) *serverLog {
	return &serverLog{logger: logger, faulted: make(chan struct{})}
}

// fault returns the first error that the server could not go on from.
func (l *serverLog) fault() error {
	if err := l.first.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *serverLog) setFault(line string) {
	err := errors.New(strings.TrimSpace(line))
	if l.first.CompareAndSwap(nil, &err) {
		close(l.faulted)
	}
}

func (l *serverLog) Fatalf(format string, v ...any) {
	if l.starting.Load() {
		l.setFault(fmt.Sprintf(format, v...))
	}
	l.Errorf(format, v...)
}

func (l *serverLog) Errorf(format string, v ...any) {
	l.complain(slog.LevelError, format, fmt.Sprintf(format, v...))
}

func (l *serverLog) Warnf(format string, v ...any) {
	l.complain(slog.LevelWarn, format, fmt.Sprintf(format, v...))
}

// complain keeps quiet about a full disk once there is a fault, which is logged
// with its cause. Each stream and each block would repeat it.
func (l *serverLog) complain(level slog.Level, format, line string) {
	full := isDiskFull(errors.New(line))
	if storingEnded.MatchString(format) || full && l.starting.Load() {
		l.setFault(line)
	}
	if full && l.fault() != nil {
		level = slog.LevelDebug
	}
	l.logUnlessRepeated(level, line)
}

func (l *serverLog) Noticef(format string, v ...any) {
	l.logger.Debug("embedded server: " + fmt.Sprintf(format, v...))
}

func (l *serverLog) Debugf(string, ...any) {}

func (l *serverLog) Tracef(string, ...any) {}

const (
	// A line is logged at its own level again once it has not come for quietTime.
	quietTime = time.Hour
	maxSeen   = 4096
)

// perTry finds what differs between two tries at one thing: ports, the numbers
// of connections, and counts of attempts.
var perTry = regexp.MustCompile(`(:|attempt )\d+`)

// logUnlessRepeated logs a repeat only for debugging, since a refused client or
// a leaf node in an outage tries again for weeks.
func (l *serverLog) logUnlessRepeated(level slog.Level, line string) {
	key, now := perTry.ReplaceAllString(line, ""), time.Now()
	l.mu.Lock()
	if last, ok := l.seen[key]; ok && now.Sub(last) < quietTime {
		level = slog.LevelDebug
	} else if l.seen == nil || len(l.seen) >= maxSeen {
		l.seen = map[string]time.Time{}
	}
	l.seen[key] = now
	l.mu.Unlock()
	l.logger.Log(context.Background(), level, "embedded server: "+line)
}
