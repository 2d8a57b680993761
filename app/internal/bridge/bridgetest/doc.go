// Package bridgetest holds every destination and every source to the same rules. It
// drives a real node and store against a server that the system's own test describes.
// Only tests import it.
package bridgetest
