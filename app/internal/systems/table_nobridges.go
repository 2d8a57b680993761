//go:build nobridges

package systems

var (
	destinations []destination
	sources      []source
)
