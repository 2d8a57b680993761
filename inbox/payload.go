package inbox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"strconv"
	"strings"
)

// Decode reads m's payload as JSON. Its error is [Permanent], so a handler
// that returns it makes the message a dead letter.
func Decode[T any](m Message) (T, error) {
	var v T
	if err := json.Unmarshal(m.jsonText(), &v); err != nil {
		return v, Permanent(fmt.Errorf("decode the payload as %T: %w", v, err))
	}
	return v, nil
}

// jsonText leaves out the byte order mark that Windows programs write.
func (m Message) jsonText() []byte { return bytes.TrimPrefix(m.Data, []byte("\ufeff")) }

// Header returns a [Route.EventID] that reads the named header, in any case.
// The route keeps the IDs in ce-id apart by ce-source, as CloudEvents asks.
// Where the header is absent or empty, the other headers decide, and the
// message counts in [RouteStatus.WithoutField].
func Header(name string) func(Message) (string, error) {
	var source string
	if lower := strings.ToLower(name); lower == "ce-id" || lower == "ce_id" {
		source = lower[:len("ce-")] + "source"
	}
	return func(m Message) (string, error) {
		id, found := header(m.Headers, name), m.findings()
		if id == "" {
			found.absent = absence("header", name, name, maps.Keys(m.Headers))
		} else if source != "" {
			found.origin = header(m.Headers, source)
		}
		return id, nil
	}
}

func header(headers map[string]string, name string) string {
	if v, ok := headers[name]; ok {
		return v
	}
	// Of several spellings the lowest value wins, so that copies agree.
	var found string
	for k, v := range headers {
		if strings.EqualFold(k, name) && (found == "" || v < found) {
			found = v
		}
	}
	return found
}

// JSONField returns a [Route.EventID] that reads a string or a number from a
// JSON payload. Dots in path lead into nested objects. A number is read
// exactly, and 42.0 and 4.2e1 are read as 42. The route keeps the id fields of
// CloudEvents apart by their source. Where the field is absent, null or empty,
// the headers decide, and the message counts in [RouteStatus.WithoutField].
func JSONField(path string) func(Message) (string, error) {
	return func(m Message) (string, error) {
		f, err := findField(m, path)
		if err != nil {
			return "", err
		}
		found := m.findings()
		found.origin = cmp.Or(found.origin, f.cloudEventSource())
		return f.identifier(found)
	}
}

// JSONKeyVersion returns a [Route.KeyVersion] that reads two fields as
// [JSONField] does. With an empty versionPath it reads only the key. The route
// tells a version 0 in the payload from none.
func JSONKeyVersion(keyPath, versionPath string) func(Message) (string, uint64, error) {
	return func(m Message) (string, uint64, error) {
		f, err := findField(m, keyPath)
		if err != nil {
			return "", 0, err
		}
		found := m.findings()
		key, err := f.identifier(found)
		if err != nil || versionPath == "" {
			return key, 0, err
		}
		if f, err = findField(m, versionPath); err != nil {
			return key, 0, err
		}
		text, err := f.text(found)
		if err != nil {
			return key, 0, err
		}
		version, err := parseVersion(text)
		found.versionZero = err == nil && version == 0 && text != ""
		return key, version, err
	}
}

func parseVersion(text string) (uint64, error) {
	if text == "" {
		return 0, nil
	}
	version, err := strconv.ParseUint(plainNumber(strings.TrimSpace(text)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the version %.40q is not a whole number from 0 up, of at most 64 bits", text)
	}
	return version, nil
}

// field is as far as a path leads into a payload: to name in object. The value
// is nil if there is no such field.
type field struct {
	path, name string
	object     map[string]json.RawMessage
	value      json.RawMessage
}

func findField(m Message, path string) (field, error) {
	f := field{path: path, value: m.jsonText()}
	for name := range strings.SplitSeq(path, ".") {
		f.name, f.object = name, nil
		if err := json.Unmarshal(f.value, &f.object); err != nil {
			return f, fmt.Errorf("look for the field %q in the payload, which must be a JSON object in UTF-8: %w", path, err)
		}
		f.value = f.object[name]
		if f.value == nil {
			break
		}
	}
	return f, nil
}

func (f field) isNumber() bool {
	return f.value != nil && (f.value[0] == '-' || '0' <= f.value[0] && f.value[0] <= '9')
}

// text returns a number as it is written, so that no digit is lost.
func (f field) text(found *findings) (text string, err error) {
	if f.isNumber() {
		return string(f.value), nil
	}
	if f.value != nil && json.Unmarshal(f.value, &text) != nil {
		return "", fmt.Errorf("the field %q holds %.40s, which is neither a string nor a number", f.path, f.value)
	}
	if text == "" && found.absent == "" {
		found.absent = absence("field", f.path, f.name, maps.Keys(f.object))
	}
	return text, nil
}

// identifier returns the one spelling of an ID or a key.
func (f field) identifier(found *findings) (string, error) {
	written, err := f.text(found)
	if err != nil || found.asWritten {
		return written, err
	}
	id := written
	switch {
	case f.isNumber():
		id = plainNumber(written)
		found.integer = isPlainInteger(id)
	case f.lossy(written):
		id = strconv.Quote(string(f.value))
	}
	found.respelled = found.respelled || id != written
	return id, nil
}

// lossy reports whether decoding put U+FFFD in place of bytes that are not
// UTF-8, or of half a surrogate pair. That would make different IDs equal.
func (f field) lossy(decoded string) bool {
	const replacement = "\ufffd"
	n := strings.Count(decoded, replacement)
	return n > 0 && n > bytes.Count(f.value, []byte(replacement))+bytes.Count(bytes.ToLower(f.value), []byte(`\ufffd`))
}

// cloudEventSource is empty unless the field is the id of a CloudEvent.
func (f field) cloudEventSource() (source string) {
	if f.name != "id" || f.object["specversion"] == nil || json.Unmarshal(f.object["source"], &source) != nil {
		return ""
	}
	return source
}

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
	// respelled says that the ID or key was written differently. The route then reads it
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
		text, err = read(m)
		if found.respelled {
			m.found = &findings{asWritten: true}
			s.written, _ = read(m) // The first call has told of any error.
		}
		return err
	})
	s.integer = found.integer
	return text, s, found, err
}

var withoutSeparators = strings.NewReplacer("_", "", "-", "")

// absence says that the header or field at path is missing, and names the lowest
// of the others that differs from name only in case, dashes and underscores.
func absence(kind, path, name string, others iter.Seq[string]) string {
	var near string
	bare := withoutSeparators.Replace(name)
	for other := range others {
		if other != name && (near == "" || other < near) && strings.EqualFold(withoutSeparators.Replace(other), bare) {
			near = other
		}
	}
	if near == "" {
		return fmt.Sprintf("no value in the %s %q", kind, path)
	}
	return fmt.Sprintf("no value in the %s %q, but there is %.80q", kind, path, near)
}
