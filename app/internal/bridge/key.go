package bridge

import (
	"strings"

	"github.com/edgepost/edgepost/inbox"
)

// uuidMarks are what the spellings of a UUID differ by, besides case.
var uuidMarks = strings.NewReplacer("urn:uuid:", "", "-", "", "{", "", "}", "")

// Order holds the settings of a route that say which of its messages keep their order.
type Order struct{ Ordered, Global bool }

// Key is equal for the messages that the inbox keeps in order as one, so none of them
// may be delivered behind one that has failed. It is empty for a message that holds
// back no other. It also joins a few near misses of a UUID, which costs only time.
func (o Order) Key(m *inbox.Message) string {
	switch {
	case o.Ordered:
		return "all"
	case o.Global || m.Key == "":
		return oneSpelling(m.Key)
	}
	return m.Sender + "\x00" + oneSpelling(m.Key)
}

func oneSpelling(key string) string {
	if bare := uuidMarks.Replace(strings.ToLower(key)); len(bare) == 32 && strings.Trim(bare, "0123456789abcdef") == "" {
		return bare
	}
	return key
}
