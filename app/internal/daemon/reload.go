package daemon

import "time"

// certificate is one that the process presents or relies on.
type certificate struct {
	// setting names its file, such as "mqtt-cert".
	setting string
	// expires tells of the one in use, and gives the zero time if there is none.
	expires func() time.Time
}
