//go:build nobridges

package systems

// Linked is a constant, so that the compiler leaves out the frame as well.
const Linked = false

var (
	destinations []destination
	sources      []source
)
