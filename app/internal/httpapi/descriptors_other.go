//go:build !unix

package httpapi

// descriptorLimit returns 0, since the system sets none.
func descriptorLimit() uint64 { return 0 }
