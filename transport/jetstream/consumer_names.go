package jetstream

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/edgepost/edgepost/internal/subject"
	"github.com/edgepost/edgepost/transport"
)

// namePool lends out the consumer names that a link was granted.
type namePool struct {
	granted map[string][]string // by filter

	mu   sync.Mutex
	lent map[string]bool
}

// borrow returns a free name for filter, or "" if any name will do.
func (p *namePool) borrow(filter string) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var full error
	for _, granted := range slices.Sorted(maps.Keys(p.granted)) {
		if !subject.Match(granted, filter) {
			continue
		}
		for _, name := range p.granted[granted] {
			if !p.lent[name] {
				p.lent[name] = true
				return name, nil
			}
		}
		full = fmt.Errorf("all %d consumer names for %q are in use: stop a reader, or grant more", len(p.granted[granted]), granted)
	}
	return "", full
}

func (p *namePool) giveBack(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.lent, name)
}

// durableName is the same each time that a reader asks. It starts with the
// reader's name, so that an operator can tell whose consumer it is.
func durableName(q transport.Query) string {
	readable := strings.Map(func(r rune) rune {
		if subject.CheckName(string(r)) != nil {
			return '_'
		}
		return r
	}, q.Name[:min(len(q.Name), subject.MaxNameLen)])
	sum := sha256.Sum256([]byte(q.Name + " " + q.Filter))
	return fmt.Sprintf("%s-%x", readable, sum[:6])
}
