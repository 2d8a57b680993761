package bridgetest

import (
	"testing"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/outbox"
)

// Target is a place that a destination delivers to, such as one table or one topic,
// which starts empty. Targets may share a server.
//
// The suite's messages come from the node [TargetNode], through the route [TargetRoute].
// Their subject is [TargetSubject], and each payload is another decimal number.
type Target struct {
	// Addr is the server's host and port.
	Addr string
	// Open returns a destination that reaches the server through addr alone, which is a
	// proxy's. It is called again after each kill.
	Open func(addr string) (bridge.Destination, error)
	// Effects returns what has taken effect, in order and with any repeats. It may lag
	// behind the server's acknowledgements.
	Effects func() []Effect
	// Refuse changes m, or the server, so that m alone is refused. After mend it is
	// taken. Mend is nil if no retry of m can succeed.
	Refuse func(m *outbox.Message) (mend func())

	Promise Promise
	// OrderByKey says that only messages with the same key, or with none, keep their order.
	OrderByKey bool
	// Secrets are in the destination's settings, and may show nowhere.
	Secrets []string
}

// These name what a [Target] gets its messages from.
const (
	TargetNode    = "n1"
	TargetRoute   = "out"
	TargetSubject = "readings.pump"
)

// Effect is a message as the target has it.
type Effect struct {
	Data string
	// ID is what a receiver tells a repeat by. Only [StableID] needs it.
	ID string
}

// Promise says how often a message takes effect.
type Promise int

const (
	// Once allows no repeat.
	Once Promise = iota
	// StableID allows repeats, which carry an ID that no other message has.
	StableID
	// AtLeastOnce allows repeats that a receiver cannot tell from new messages.
	AtLeastOnce
)

// destinationCases are what every destination must pass.
var destinationCases = map[string]func(*delivery){
	"MessagesTakeEffectInOrder":              deliverInOrder,
	"AKillAtAnyStepLosesNothing":             killAtEachStep,
	"ALostReplyLosesNothing":                 loseEachReply,
	"AnOutageFromTheStartCountsNoAttempt":    outageFromTheStart,
	"ALaterOutageCountsNoAttempt":            laterOutage,
	"ASilentServerIsAnOutage":                silentServer,
	"ARefusedMessageHoldsBackOnlyItsKey":     refuseWithKey,
	"ARefusedKeylessMessageHoldsBackNothing": refuseWithoutKey,
}

// Destination holds a destination to the rules that all share. Its cases run in
// parallel, each with a node, a store and a target of its own.
func Destination(t *testing.T, newTarget func(t *testing.T) Target) {
	for name, run := range destinationCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(newDelivery(t, newTarget(t)))
		})
	}
}
