package inbox

import (
	"fmt"
	"iter"
	"strings"
)

// findings is what [Header], [JSONField] and [JSONKeyVersion] learn beyond the
// values that they return. It travels in the Message, so it reaches the route
// through any function that the user has wrapped around them.
type findings struct {
	// absent names the header or field that the message lacks.
	absent string
	// origin is the source of a CloudEvent.
	origin      string
	versionZero bool
	// integer says that the ID or key was a JSON number with no fraction.
	integer bool
	// respelled says that it was written differently. The route then reads it
	// again with asWritten set.
	respelled, asWritten bool
}

// findings returns a scratch value unless a route is reading m.
func (m Message) findings() *findings {
	if m.found == nil {
		return &findings{}
	}
	return m.found
}

// readWith calls a function of the route's, which reads an ID or a key.
func readWith(m Message, read func(Message) (string, error)) (text string, s spelling, found findings, err error) {
	err = protect(func() (err error) {
		m.found = &found
		if text, err = read(m); found.respelled {
			m.found = &findings{asWritten: true}
			s.written, _ = read(m) // The first call has told of any error.
		}
		return err
	})
	s.integer = found.integer
	return text, s, found, err
}

func absence(kind, name, near string) string {
	if near == "" {
		return fmt.Sprintf("no value in the %s %q", kind, name)
	}
	return fmt.Sprintf("no value in the %s %q, but there is %.80q", kind, name, near)
}

var withoutSeparators = strings.NewReplacer("_", "", "-", "")

// nearMatch returns the lowest of the others that differs from name only in
// case, dashes and underscores, or else "".
func nearMatch(name string, others iter.Seq[string]) (near string) {
	bare := withoutSeparators.Replace(name)
	for other := range others {
		if other != name && (near == "" || other < near) && strings.EqualFold(withoutSeparators.Replace(other), bare) {
			near = other
		}
	}
	return near
}

// countAbsence makes it known that a guard cannot work for a message.
func (t *txn) countAbsence(it *item) {
	if it.absent == "" {
		return
	}
	t.withoutField++
	t.missingField = it.absent
	t.warnings.missingField.Do(func() {
		t.cfg.Logger.Warn("messages lack a field that their route needs to find repeats; check its name",
			"route", t.Name, "missing", it.absent, "messages", t.withoutField)
	})
}
