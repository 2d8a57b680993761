package inbox

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
)

// Libraries write one ID in several ways. Only the forms that cannot be two
// different IDs are brought to one: JSON numbers, and UUIDs. All other text
// counts byte for byte, so "007" is not "7", and base 64 keeps its case.

var (
	// The exponent is short, so that no input makes a number of any length.
	decimalForm = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$`)
	dashedUUID  = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	// Without dashes, only its version and variant tell a UUID from other text.
	bareUUID = regexp.MustCompile(`^[0-9a-f]{12}[1-8][0-9a-f]{3}[89ab][0-9a-f]{15}$`)
)

const (
	uuidLen       = 36
	uuidURN       = "urn:uuid:"
	maxDecimalLen = 1000
)

// plainNumber writes a decimal number exactly, with no exponent and no needless
// sign or zero. It returns any other text as it is.
func plainNumber(text string) string {
	if isPlainInteger(text) || len(text) > maxDecimalLen || !decimalForm.MatchString(text) {
		return text
	}
	n, ok := new(big.Rat).SetString(text)
	if !ok {
		return text
	}
	digits, _ := n.FloatPrec()
	return n.FloatString(digits)
}

func isPlainInteger(text string) bool {
	return text == "0" || text != "" && text[0] != '0' && strings.Trim(text, "0123456789") == ""
}

// plainUUID writes a UUID in lower case with dashes. It returns any other text
// as it is.
func plainUUID(text string) string {
	if id, ok := parseUUID(text); ok {
		return id
	}
	return text
}

func parseUUID(text string) (plain string, ok bool) {
	if len(text) < uuidLen-4 || len(text) > len(uuidURN)+uuidLen {
		return "", false
	}
	id := strings.ToLower(text)
	switch {
	case len(id) != len(text): // Some other letters have ASCII ones as their lower case.
		return "", false
	case bareUUID.MatchString(id):
		return strings.Join([]string{id[:8], id[8:12], id[12:16], id[16:20], id[20:]}, "-"), true
	case id[0] == '{' && id[len(id)-1] == '}':
		id = id[1 : len(id)-1]
	default:
		id = strings.TrimPrefix(id, uuidURN)
	}
	return id, dashedUUID.MatchString(id)
}

// spelling is how an ID or a key stood in a payload. An inherited route has
// stored them under that spelling.
type spelling struct {
	// written is empty unless the reader has written it differently.
	written string
	// integer says that it was a JSON number with no fraction.
	integer bool
}

// all lists the spellings that an inherited route may know text by, the
// message's own first.
func (s spelling) all(text string) []string {
	all := []string{text}
	if s.written != "" {
		all = []string{s.written, text}
	}
	var others []string
	if s.integer {
		others = append(others, text+".0")
	}
	if id, ok := parseUUID(text); ok {
		upper := strings.ToUpper(id)
		others = append(others, id, upper, "{"+id+"}", "{"+upper+"}", uuidURN+id)
		if bare := strings.ReplaceAll(id, "-", ""); bareUUID.MatchString(bare) {
			others = append(others, bare, strings.ToUpper(bare))
		}
	}
	for _, other := range others {
		if !slices.Contains(all, other) {
			all = append(all, other)
		}
	}
	return all
}
