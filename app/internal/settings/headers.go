package settings

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// headersTable is the table that holds the headers of the route above it.
const headersTable = "route.headers"

var errHeadersForm = errors.New(`write them as headers = { Name = "value" }`)

// addHeaders gives the last route the headers of one line: an inline table, a dotted
// key, or a line of [route.headers]. Its errors quote no key, since a header that was
// pasted whole has its value there.
func (f *file) addHeaders(node *unstable.Node, inTable bool) error {
	route, origin := &f.settings.Routes[len(f.settings.Routes)-1], f.place(node)+": headers"
	if route.Headers == nil {
		route.Headers, route.Origins["headers"] = Headers{}, origin
	}
	var err error
	switch name, value := keyParts(node), node.Value(); {
	case inTable && hasKey(fieldsOf(route), plainKey(name[0])):
		// Otherwise a secret that stands too low would be sent with each request.
		err = fmt.Errorf("%s is a key of the route: move it above [%s], or give it a capital if it is a header", name[0], headersTable)
	case inTable:
		err = route.Headers.add(name, value)
	case len(name) > 1:
		err = route.Headers.add(name[1:], value)
	case value.Kind != unstable.InlineTable:
		err = errHeadersForm
	default:
		for it := value.Children(); err == nil && it.Next(); {
			if it.Node().Kind == unstable.KeyValue {
				err = route.Headers.add(keyParts(it.Node()), it.Node().Value())
			}
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", origin, err)
	}
	return nil
}

func (h Headers) add(key []string, value *unstable.Node) error {
	switch {
	case len(key) > 1:
		return errors.New("a name with a dot in it goes in quotes")
	case value.Kind != unstable.String:
		return errors.New("each value is one text in quotes")
	}
	for name := range h {
		if strings.EqualFold(name, key[0]) {
			return errors.New("a header is given twice: capitals make no difference")
		}
	}
	h[key[0]] = Secret(value.Data)
	return nil
}
