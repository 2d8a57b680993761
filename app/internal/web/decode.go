package web

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/units"
	"github.com/edgepost/edgepost/internal/wire"
	"github.com/edgepost/edgepost/store"
)

const (
	wholeNumber = "a whole number from 0 to 18446744073709551615"
	aTime       = "a time like 2026-01-31T08:00:00Z"
)

const (
	// maxMessageHeaders is more than fit in the bytes that a message has for them.
	maxMessageHeaders = 16_000
	// maxHeaders limits those of all messages in a body.
	maxHeaders = 250_000
)

// Decode reads one JSON object into the struct at v. It refuses all that
// encoding/json would pass over or mend in silence: a field that is unknown,
// in another case or given twice, bytes that are not UTF-8, half a surrogate
// pair, and anything after the object. A field that is null is left alone. A
// [json.RawMessage] gets its text as it was sent.
//
// A fault below the top is a [*FieldError].
func Decode(text []byte, v any) error {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if err := checkSyntax(text); err != nil {
		return fmt.Errorf("%w JSON: %w", store.ErrInvalid, err)
	}
	d := decoder{in: scanner{text: text}}
	err := d.value(reflect.ValueOf(v).Elem())
	if err == nil {
		return nil
	}
	if !errors.Is(err, store.ErrTooLarge) {
		err = fmt.Errorf("%w JSON: %w", store.ErrInvalid, err)
	}
	if len(d.path) == 0 {
		return err
	}
	return &FieldError{Path: d.path, err: err}
}

// FieldError is a fault at some place in a JSON body.
type FieldError struct {
	// Path leads from the top to the fault.
	Path []Step
	err  error
}

// Step is the name of a field or, if that is empty, an index.
type Step struct {
	Field string
	Index int
}

func (e *FieldError) Error() string {
	var path strings.Builder
	for _, s := range e.Path {
		if s.Field == "" {
			fmt.Fprintf(&path, "[%d]", s.Index)
		} else {
			fmt.Fprintf(&path, ".%.80s", s.Field)
		}
	}
	return strings.TrimPrefix(path.String(), ".") + ": " + e.err.Error()
}

func (e *FieldError) Unwrap() error { return e.err }

// A decoder stops at its first fault, and path then says where that is.
type decoder struct {
	in   scanner
	path []Step
	// These count over the whole body.
	operations, headers, shadowItems, shadowKeys int
}

func (d *decoder) value(v reflect.Value) error {
	switch to := v.Addr().Interface().(type) {
	case *json.RawMessage:
		return d.raw(to)
	case *api.Values:
		return d.values(to)
	case *[]byte:
		return d.parsed("a string in base64", func(s string) (err error) {
			*to, err = base64.StdEncoding.DecodeString(s)
			if err != nil {
				return fmt.Errorf("%w; use the standard alphabet, with padding", err)
			}
			return nil
		})
	case *time.Time:
		return d.parsed(aTime, func(s string) error {
			if to.UnmarshalText([]byte(s)) != nil || !wire.TimeFits(*to) {
				return fmt.Errorf("%.40q is not %s", s, aTime)
			}
			*to = to.UTC()
			return nil
		})
	case *units.GoDuration:
		return d.parsed(`a string with a unit, like "30s"`, func(s string) error { return to.UnmarshalText([]byte(s)) })
	case *string:
		return d.parsed("a string", func(s string) error { *to = s; return nil })
	case *uint64:
		// Libraries put 64-bit numbers in quotes, to keep them from JavaScript.
		text := bytes.Trim(d.in.skip(), `"`)
		n, want := parseWhole(string(text[:min(len(text), maxNumberText+1)]))
		*to = n
		return d.expected(want == "", want)
	case *bool:
		word := string(d.in.skip())
		*to = word == "true"
		return d.expected(*to || word == "false", "true or false")
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return d.value(v.Elem())
	case reflect.Slice:
		return d.list(v)
	case reflect.Map:
		return d.table(v)
	default:
		return d.fields(v)
	}
}

// expected reports, unless ok, that the value just skipped is not what it must be.
func (d *decoder) expected(ok bool, want string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("expected %s, found %.40s", want, strings.ToValidUTF8(string(d.in.last[:min(len(d.in.last), 160)]), "?"))
}

// opens fails unless the next value starts with first.
func (d *decoder) opens(first byte, want string) error {
	if d.in.peek() == first {
		return nil
	}
	d.in.skip()
	return d.expected(false, want)
}

func (d *decoder) parsed(want string, parse func(string) error) error {
	if err := d.opens('"', want); err != nil {
		return err
	}
	s, err := unquote(d.in.skip())
	if err != nil {
		return err
	}
	return parse(s)
}

func (d *decoder) raw(to *json.RawMessage) error {
	*to = d.in.skip()
	if depth := len(d.path) + d.in.depth; depth > api.MaxDepth {
		return fmt.Errorf("the body is nested %d deep, and the limit is %d", depth, api.MaxDepth)
	}
	return checkUTF8(*to)
}

// list counts items as it goes, so that a body of empty ones cannot fill memory.
func (d *decoder) list(v reflect.Value) error {
	if err := d.opens('[', "an array"); err != nil {
		return err
	}
	for i := 0; d.in.more(); i++ {
		if err := d.count(v.Type()); err != nil {
			return err
		}
		v.Grow(1)
		v.SetLen(i + 1)
		if err := d.at(Step{Index: i}, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// count adds an item of a list to its tally. A shadow's items have a limit of their
// own, so that a whole price list fits in one transaction.
func (d *decoder) count(list reflect.Type) error {
	tally, limit, what := &d.operations, api.MaxOperations, "operations"
	if list == reflect.TypeFor[[]api.Desire]() || list == reflect.TypeFor[[]api.Report]() {
		tally, limit, what = &d.shadowItems, api.MaxValues, "items in desire and report"
	}
	*tally++
	if *tally > limit {
		return fmt.Errorf("request %w: it has more than %d %s; split it", store.ErrTooLarge, limit, what)
	}
	return nil
}

func (d *decoder) at(s Step, v reflect.Value) error {
	d.path = append(d.path, s)
	if err := d.value(v); err != nil {
		return err
	}
	d.path = d.path[:len(d.path)-1]
	return nil
}

// members calls each with the scanner at the value of each member of an object.
func (d *decoder) members(each func(name string) error) error {
	if err := d.opens('{', "an object"); err != nil {
		return err
	}
	seen := map[string]bool{}
	for d.in.more() {
		name, err := unquote(d.in.skip())
		if err != nil {
			return err
		}
		if seen[name] {
			return fmt.Errorf("field %.80q is given twice", name)
		}
		seen[name] = true
		d.in.colon()
		if err := each(name); err != nil {
			return err
		}
	}
	return nil
}

// table reads the headers of a message. It counts them as it goes, since each
// takes far more memory in a map than in the body.
func (d *decoder) table(v reflect.Value) error {
	v.Set(reflect.MakeMap(v.Type()))
	return d.members(func(name string) error {
		d.headers++
		switch {
		case v.Len() == maxMessageHeaders:
			return fmt.Errorf("message %w: it has more than %d headers", store.ErrTooLarge, maxMessageHeaders)
		case d.headers > maxHeaders:
			return fmt.Errorf("request %w: its messages have more than %d headers; split it", store.ErrTooLarge, maxHeaders)
		}
		elem := reflect.New(v.Type().Elem()).Elem()
		err := d.at(Step{Field: fmt.Sprintf("%.80q", name)}, elem)
		v.SetMapIndex(reflect.ValueOf(name), elem)
		return err
	})
}

// values reads a shadow's keys, and keeps each value as it was sent.
func (d *decoder) values(to *api.Values) error {
	*to = api.Values{}
	return d.members(func(key string) error {
		d.shadowKeys++
		if d.shadowKeys > api.MaxValues {
			return fmt.Errorf("set of values %w: it has more than %d keys, which is the limit", store.ErrTooLarge, api.MaxValues)
		}
		var value json.RawMessage
		if err := d.raw(&value); err != nil {
			return fmt.Errorf("key %.80q: %w", key, err)
		}
		(*to)[key] = value
		return nil
	})
}

func (d *decoder) fields(v reflect.Value) error {
	shape := shapeOf(v.Type())
	return d.members(func(name string) error {
		i := slices.Index(shape.names, name)
		if i < 0 {
			return fmt.Errorf("unknown field %.80q: use %s", name, strings.Join(shape.names, ", "))
		}
		field := v.FieldByIndex(shape.indexes[i])
		if d.in.peek() == 'n' && field.Type() != reflect.TypeFor[json.RawMessage]() {
			d.in.skip()
			return nil
		}
		return d.at(Step{Field: name}, field)
	})
}

// A shape lists a struct's JSON fields, with those of the structs it embeds.
type shape struct {
	names   []string
	indexes [][]int
}

var shapes sync.Map // of reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	if s, ok := shapes.Load(t); ok {
		return s.(*shape)
	}
	s := new(shape)
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			s.names, s.indexes = append(s.names, name), append(s.indexes, f.Index)
		}
	}
	shapes.Store(t, s)
	return s
}
