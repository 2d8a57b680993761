package share

import (
	"encoding/json"
	"os"
)

// load reads the tally of the last run. It may be missing, damaged or long out of
// date: the first survey checks it against the stream, as it does any tally.
func (s *Shares) load() {
	var saved map[string][]span
	text, err := os.ReadFile(s.opts.File)
	if err != nil || json.Unmarshal(text, &saved) != nil {
		return
	}
	for node, spans := range saved {
		for _, sp := range spans {
			if sp.Messages > 0 && sp.Bytes > 0 {
				s.tally.of(node).stored.add(sp)
			}
		}
	}
}

// save leaves out a tally that rests on guesses, since the next run would trust them.
func (s *Shares) save() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tally.guessed > s.tally.stream.Bytes/doubtParts || len(s.tally.accounts) == 0 {
		return
	}
	saved := map[string][]span{}
	for node, a := range s.tally.accounts {
		saved[node] = a.stored.spans
	}
	text, _ := json.Marshal(saved) // Names and numbers cannot fail.
	if err := os.WriteFile(s.opts.File, text, 0o600); err != nil {
		s.opts.Logger.Warn("the bytes of each node were not saved, so the next start may read the stream for them", "error", err)
	}
}
