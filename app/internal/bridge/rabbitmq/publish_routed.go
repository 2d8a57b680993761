package rabbitmq

// maxRoutedKeys bounds the memory and the waits that one sender costs. One that uses more
// routing keys has IDs in them, and each of its messages would wait for the one before.
const maxRoutedKeys = 100

// routedKeys has, by sender, the routing keys that a queue is known to take. Any other
// may be bound to none. RabbitMQ would return that message and take those behind it, so
// they wait for its verdict.
type routedKeys map[string]map[string]bool

func (k routedKeys) inDoubt(m *outgoing) bool {
	known := k[m.sender]
	return !known[m.routingKey] && len(known) < maxRoutedKeys
}

func (k routedKeys) add(m *outgoing) {
	if !k.inDoubt(m) {
		return
	}
	if k[m.sender] == nil {
		k[m.sender] = map[string]bool{}
	}
	k[m.sender][m.routingKey] = true
}
