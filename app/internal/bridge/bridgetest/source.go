package bridgetest

import (
	"testing"
	"time"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/internal/testkit/testdb"
	"github.com/edgepost/edgepost/outbox"
)

// Origin is a place that a source reads in order, such as one file, partition or
// queue, which starts empty. Origins may share a server.
type Origin struct {
	// Open returns a source that reads the origin. It is called again after each kill.
	Open func() (bridge.Source, error)
	// Add appends a record for each value, which is a decimal number.
	Add func(values []string)
	// Value returns what [Origin.Add] was given for m. The default is m's payload.
	Value func(m outbox.Message) string
	// AddBad appends a record that must become a dead letter, such as one of more than
	// [SourceMaxMessage] bytes. It returns words of the place that the letter must name.
	AddBad func() (place string)
	// Interrupt makes the origin fail for the source, until mend is called. Nothing is
	// added meanwhile.
	Interrupt func() (mend func())

	// Poll is the longest that the source waits between two looks at an idle origin.
	Poll time.Duration
	// RepeatsEvents allows a repeat that has the event ID of the first message, which
	// an inbox then drops.
	RepeatsEvents bool
	// Secrets are in the source's settings, and may show nowhere.
	Secrets []string
}

// SourceMaxMessage is the size limit of the outbox that an [Origin] is read into.
const SourceMaxMessage = 2048

// sourceCases are what every source must pass.
var sourceCases = map[string]func(*reading){
	"RecordsAreTakenInOrder":               takeInOrder,
	"AKillAtAnyStepRepeatsAndLosesNothing": killAfterEachRecord,
	"ALostAnswerRepeatsAndLosesNothing":    loseEachAnswer,
	"AnOutageIsNamedAndLosesNothing":       sitOutAnOutage,
	"ABadRecordIsOneDeadLetter":            passABadRecord,
	"AFullOutboxMakesItWait":               waitForRoom,
	"AnIdleSourceWritesNothing":            stayIdle,
}

// Source holds a source to the rules that all share, on each engine. Its cases run in
// parallel, each with a node, a store and an origin of its own.
func Source(t *testing.T, newOrigin func(t *testing.T) Origin) {
	for name, run := range sourceCases {
		t.Run(name, func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, engine string) { run(newReading(t, engine, newOrigin(t))) })
		})
	}
}
