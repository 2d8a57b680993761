package enrol

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/edgepost/edgepost/internal/deflated"
)

func TestNoPartOfAnAnswerWaitsForTheNext(t *testing.T) {
	for _, full := range []int{deflated.MaxText, 2 * deflated.MaxText} {
		for size := full - 2; size <= full+3; size++ {
			synctest.Test(t, func(t *testing.T) {
				server, gate := net.Pipe()
				defer server.Close()
				var client strings.Builder
				go answer(&client, bufio.NewReaderSize(gate, deflated.MaxText))
				_, err := io.WriteString(server, strings.Repeat("x", size-2)+"\r\n")
				must(t, err)
				synctest.Wait()
				if client.Len() != size {
					t.Errorf("the client has %d of %d bytes", client.Len(), size)
				}
			})
		}
	}
}
