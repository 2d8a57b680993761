package shadow

import "github.com/edgepost/edgepost/app/shadow/internal/exchange"

// GiveUpOnHub spares a test the minute after which a node takes its hub for silent.
func (s *Shadow[Tx]) GiveUpOnHub() { s.observe("", exchange.State{Silent: true}) }
