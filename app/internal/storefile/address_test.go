//go:build unix

package storefile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestANodeWhoseFolderWasReplacedLeavesItsSuccessorsAddress(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	path := filepath.Join(dir, "edgepost.db")
	start := func(addr string) (withdraw func()) {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		withdraw, err := Announce(path, addr)
		if err != nil {
			t.Fatal(err)
		}
		return withdraw
	}
	withdrawFirst := start("first")
	if err := os.Rename(dir, dir+".old"); err != nil {
		t.Fatal(err)
	}
	defer start("second")()
	withdrawFirst()
	if addr, err := Address(path); addr != "second" || err != nil {
		t.Errorf("the address is %q, with error %v", addr, err)
	}
}
