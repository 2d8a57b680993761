package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"unicode/utf8"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/textfile"
	"github.com/edgepost/edgepost/app/internal/web"
)

// maxValuesFile stops a wrong file from being read into memory. It leaves room
// for the white space, which is not sent.
const maxValuesFile = 4 * api.MaxBody

const (
	oneObject = `Nothing was changed. The file must hold one JSON object, such as {"price/tea": 2.50}.`
	inParts   = "Nothing was changed. Split the file, and give each part without --replace."
)

// removal is the value that removes its key.
const removal = "null"

// valueArgs are what shadow desire and shadow report share.
type valueArgs struct {
	Key    *string  `arg:"" optional:"" help:"The key."`
	Value  *string  `arg:"" optional:"" help:"JSON, such as 4.20 or {\"open\":true}. Anything else is taken as text."`
	More   []string `arg:"" optional:"" help:"With --rm, each argument from the key on is a key."`
	File   string   `placeholder:"FILE" help:"Take keys and values from a JSON object, in one transaction; - is standard input."`
	Rm     bool     `help:"Remove the keys."`
	String bool     `help:"Take the value as text, whatever it looks like."`
	JSON   bool     `name:"json" help:"Print JSON."`
}

// values returns what the arguments ask for.
func (a *valueArgs) values(ctx context.Context, c *call) (api.Values, error) {
	if a.File != "" {
		return readValues(ctx, c.stdin, a.File)
	}
	if !a.Rm {
		value, err := parseValue(*a.Value, a.String)
		if err != nil {
			return nil, usageError{err}
		}
		return api.Values{*a.Key: value}, nil
	}
	keys := append([]string{*a.Key}, a.More...)
	if a.Value != nil {
		keys = append(keys, *a.Value)
	}
	values := api.Values{}
	for _, key := range keys {
		values[key] = json.RawMessage(removal)
	}
	return values, nil
}

func (a *valueArgs) checkFlags() error {
	switch {
	case a.File != "" && (a.Key != nil || a.Rm || a.String):
		return errors.New("--file takes no key, no --rm and no --string: in the file, null removes a key")
	case a.File != "":
		return nil
	case a.Key == nil:
		return errors.New("give a key and a value, keys and --rm, or --file")
	case a.Rm && a.String:
		return errors.New("--rm takes no value, and so no --string")
	case !a.Rm && a.Value == nil:
		return fmt.Errorf("key %.80q needs a value, or --rm to remove it", *a.Key)
	case !a.Rm && len(a.More) > 0:
		return fmt.Errorf("%.80q follows the value: put a value with spaces in quotes, and set several keys with --file", a.More[0])
	}
	return nil
}

// startsLikeJSON allows for a single quote, which the Windows command prompt passes on.
var startsLikeJSON = regexp.MustCompile(`^\s*'?[{\["]`)

// parseValue returns the JSON that an argument stands for.
func parseValue(arg string, asText bool) (json.RawMessage, error) {
	if !utf8.ValidString(arg) {
		return nil, errors.New("the value is not UTF-8")
	}
	if !asText {
		var value bytes.Buffer
		err := json.Compact(&value, []byte(arg))
		if err == nil {
			return value.Bytes(), nil
		}
		if startsLikeJSON.MatchString(arg) {
			return nil, fmt.Errorf("the value %.80q looks like broken JSON (%w): mend it, or add --string to store it as text", arg, err)
		}
	}
	text, err := api.Encode(arg)
	return bytes.TrimSpace(text), err
}

// readValues reads the JSON object in a file, or in stdin if path is a dash.
func readValues(ctx context.Context, stdin io.Reader, path string) (api.Values, error) {
	in, name := stdin, "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in, name = file, path
	}
	// A read from a pipe may never end, and an interrupt must not wait for it.
	var values api.Values
	done := make(chan error, 1)
	go func() { done <- decodeValues(in, &values) }()
	select {
	case <-ctx.Done():
		return nil, errors.New("interrupted, with nothing changed")
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("%s: %w\n%s", name, err, oneObject)
		}
		return values, nil
	}
}

func decodeValues(in io.Reader, values *api.Values) error {
	text, err := textfile.ReadAll(in, maxValuesFile)
	if err != nil {
		return err
	}
	// Without the last line end, a file that is cut off is blamed at its last line.
	text = bytes.TrimRight(text, " \t\n")
	if len(text) == 0 {
		return errors.New("it is empty")
	}
	return web.Decode(text, values)
}

// refusal says what to do about a file that is too large as a whole, and not in one of its values.
func (a *valueArgs) refusal(err error) error {
	p, ok := errors.AsType[*api.Problem](err)
	if ok && a.File != "" && p.Status == http.StatusRequestEntityTooLarge && p.Operation == nil {
		return fmt.Errorf("%s: %w\n%s", a.File, err, inParts)
	}
	return api.WithoutOperation(err)
}

// edited is what shadow desire and shadow report print with --json. Its counts are of
// the keys that were given, whatever values those had before.
type edited struct {
	Target   string   `json:"target,omitempty"`
	Set      int      `json:"set"`
	Removed  int      `json:"removed"`
	Replaced bool     `json:"replaced,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// confirm shows a single value as JSON, so that text can be told from a number.
func (a *valueArgs) confirm(c *call, e edited, values api.Values) error {
	for _, value := range values {
		if string(value) == removal {
			e.Removed++
		}
	}
	e.Set = len(values) - e.Removed
	whose := ""
	if e.Target != "" {
		whose = " for " + e.Target
	}
	switch single := a.File == "" && len(values) == 1; {
	case a.JSON:
		return c.sayJSON(e)
	case e.Replaced:
		return c.say("Set %s%s, and removed any other.", count(e.Set, "key"), whose)
	case single && e.Set == 1:
		return c.say("Set %s to %s%s.", *a.Key, briefValue(values[*a.Key]), whose)
	case single:
		return c.say("There is no key %s%s now.", *a.Key, whose)
	case e.Removed > 1 && e.Set == 0:
		return c.say("There is none of the %s%s now.", count(e.Removed, "key"), whose)
	case e.Removed > 0:
		return c.say("Set %s and removed %s%s.", count(e.Set, "key"), number(e.Removed), whose)
	}
	return c.say("Set %s%s.", count(e.Set, "key"), whose)
}
