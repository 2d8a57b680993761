package embedded

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"sync"
	"sync/atomic"
	"time"
)

// serverLog replaces the server's own logger, which would end the
// process at a fatal error.
type serverLog struct {
	logger *slog.Logger
	first  atomic.Pointer[error] // the first fatal error

	mu   sync.Mutex
	seen map[string]time.Time // when each line last came
}

// fatal returns the first error that the server could not go on from.
func (l *serverLog) fatal() error {
	if err := l.first.Load(); err != nil {
		return *err
	}
	return nil
}

func (l *serverLog) Fatalf(format string, v ...any) {
	err := fmt.Errorf(format, v...)
	l.first.CompareAndSwap(nil, &err)
	l.Errorf(format, v...)
}

func (l *serverLog) Errorf(format string, v ...any) {
	l.logUnlessRepeated(slog.LevelError, fmt.Sprintf(format, v...))
}

func (l *serverLog) Warnf(format string, v ...any) {
	l.logUnlessRepeated(slog.LevelWarn, fmt.Sprintf(format, v...))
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
