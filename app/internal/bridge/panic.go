package bridge

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

// panicked is a panic in a system's code. It must not end the node, which has other work.
type panicked struct{ who, value, stack string }

func (p *panicked) Error() string { return p.who + " panicked: " + p.value }

// protect turns a panic of fn into an error.
func protect(who string, fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &panicked{who: who, value: fmt.Sprint(value), stack: string(debug.Stack())}
		}
	}()
	return fn()
}

// logTrouble logs a warning, or an error with the stack if cause is a panic.
func logTrouble(log *slog.Logger, text string, cause error) {
	if p, ok := errors.AsType[*panicked](cause); ok {
		log.Error(text, "stack", p.stack)
		return
	}
	log.Warn(text)
}
