package enrol

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/testlog"
)

func TestAFloodPassesTheGateOneStrideForEachAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const publish = "PUB up.n1.a _INBOX_n1.x 1\r\nx\r\n"
		var server testlog.Buffer
		pace, ended := newStrider(), make(chan struct{})
		go func() {
			defer close(ended)
			flood := strings.NewReader(strings.Repeat(publish, 3*strideMessages))
			_ = firewall(bufio.NewWriter(&server), bufio.NewReader(flood), &meter{node: "n1"}, pace) // It ends with the flood.
		}()
		wantStrides := func(strides int) {
			t.Helper()
			synctest.Wait()
			if got := strings.Count(server.String(), publish); got != strides*strideMessages {
				t.Errorf("the server has %d messages, want %d strides", got, strides)
			}
		}
		wantStrides(1)
		if _, err := io.WriteString(pace.watch(io.Discard), "PONG\r\n"); err != nil {
			t.Fatal(err)
		}
		wantStrides(2)
		time.Sleep(strideWait)
		wantStrides(3)
		<-ended
	})
}
