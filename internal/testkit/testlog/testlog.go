// Package testlog keeps what a logger or a process writes, for tests.
package testlog

import (
	"strings"
	"sync"
)

// Buffer can be read while it is written.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Count says how often the words have been written.
func (b *Buffer) Count(words string) int { return strings.Count(b.String(), words) }
