package backoff

// Until is a failure whose end is announced, so that retries can be rare and
// still come promptly.
type Until struct {
	Err error
	// Over is closed when a retry is likely to succeed.
	Over <-chan struct{}
}

func (u Until) Error() string { return u.Err.Error() }

func (u Until) Unwrap() error { return u.Err }
