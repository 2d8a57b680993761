package sim

import "testing"

var shadows = simulation{"SeedsOfShadows", 200, 40, simulateShadows}

func TestSeedsOfShadowsConverge(t *testing.T) {
	t.Parallel()
	shadows.runSeeds(t, variety(shadowFaults, shadowEvents,
		"a quota refuses a write", "values are too large for the other end", "a frame is compressed",
		"log: desired values are stalled", "log: reported values are stalled",
		"log: values from the other end were damaged or lost, and are fetched again",
	))
}
