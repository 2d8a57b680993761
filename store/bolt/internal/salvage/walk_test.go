package salvage

import (
	"bytes"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/store/internal/damage"
)

func TestAWalkerReportsACycleAndEnds(t *testing.T) {
	t.Parallel()
	const pageSize, root = 1024, 2
	file := make([]byte, 3*pageSize)
	p := file[root*pageSize:] // a branch whose one child is itself
	native.PutUint64(p, root)
	native.PutUint16(p[8:], branchPage)
	native.PutUint16(p[10:], 1)
	native.PutUint32(p[headerSize:], headerSize)
	native.PutUint32(p[headerSize+4:], 1)
	native.PutUint64(p[headerSize+8:], root)

	var found damage.Findings
	w := walker{ctx: t.Context(), found: &found, snap: snapshot{
		file: bytes.NewReader(file), size: int64(len(file)), pageSize: pageSize, pages: 3, root: root, freelist: noFreelist,
	}}
	err := w.walk()
	if d := found.Report.Damage; err != nil || len(d) != 1 || !strings.Contains(d[0].What, "page 2 is used twice") {
		t.Errorf("found %v, error %v", d, err)
	}
}
