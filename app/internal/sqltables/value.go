package sqltables

import (
	"bytes"
	"database/sql/driver"
	"encoding/json"
	"strconv"
	"strings"
)

// sqlValue turns a compact JSON value into what SQLite's own operator ->> would. A number
// that SQLite cannot hold stays text, so that no digit of a long ID is lost.
func sqlValue(value json.RawMessage) driver.Value {
	text := string(value)
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, ".eE") {
		return number
	}
	switch text {
	case "true":
		return int64(1)
	case "false":
		return int64(0)
	}
	return text
}

// jsonValue turns an SQL value into JSON, or into nil for NULL. SQL has fewer types, so
// where two readings are possible, the key's desired value decides. That may be nil.
func jsonValue(value driver.Value, desired json.RawMessage) (json.RawMessage, error) {
	isBool := string(desired) == "true" || string(desired) == "false"
	switch {
	case value == nil:
		return nil, nil
	case desired != nil && sameInSQL(value, sqlValue(desired)):
		return desired, nil
	case isBool && sameInSQL(value, int64(1)):
		return json.RawMessage("true"), nil
	case isBool && sameInSQL(value, int64(0)):
		return json.RawMessage("false"), nil
	}
	switch v := value.(type) {
	case []byte:
		return bytes.ToValidUTF8(v, []byte("\uFFFD")), nil
	case string:
		text := strings.ToValidUTF8(v, "\uFFFD")
		if meansJSON(text, desired) {
			return json.RawMessage(text), nil
		}
		value = text
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(out.Bytes()), err
}

// meansJSON reports whether a text is to be read as JSON rather than as a string. One such as
// 1.10 or true is, only if the key's desired value is not a string.
func meansJSON(text string, desired json.RawMessage) bool {
	text = strings.Trim(text, " \t\r\n")
	if text == "null" || !json.Valid([]byte(text)) {
		return false
	}
	return strings.ContainsAny(text[:1], `[{"`) || desired != nil && desired[0] != '"'
}

// sameInSQL also takes 250 for 250.0, since a column or a driver may turn one into the
// other. Only a may be a blob.
func sameInSQL(a, b driver.Value) bool {
	exact := func(v driver.Value) driver.Value {
		if whole, ok := v.(int64); ok && -1<<53 <= whole && whole <= 1<<53 {
			return float64(whole)
		}
		return v
	}
	return exact(a) == exact(b)
}
