package rowfile

import (
	"strings"
	"testing"
)

func TestHalfALineThatALoggerLeftLongAgoIsRefused(t *testing.T) {
	t.Parallel()
	file := saved(t, "1\n23")
	logger := writer(t, file)
	if !tellsOfWriters(file) {
		t.Skip("this file system does not tell who has a file open")
	}
	if _, err := Open(t.Context(), file, options(t, "")); err == nil || !strings.Contains(err.Error(), "still being written") {
		t.Errorf("with the logger running, it gave %v", err)
	}
	must(t, logger.Close())
	_, err := Open(t.Context(), file, options(t, ""))
	must(t, err)
}
