// Package disktest gives tests a real file system that is small enough to fill.
package disktest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
)

// Small mounts a tmpfs of the given size for the length of the test, and
// returns its folder. It skips the test where it may not mount one.
func Small(t testing.TB, bytes int64) (dir string) {
	t.Helper()
	return mount(t, "-t", "tmpfs", "-o", "size="+strconv.FormatInt(bytes, 10), "tmpfs")
}

// Ext4 is [Small] with ext4 on a loop device. Its metadata takes about 4 MB.
func Ext4(t testing.TB, bytes int64) (dir string) {
	t.Helper()
	needRoot(t)
	image := filepath.Join(t.TempDir(), "disk")
	size := strconv.FormatInt(bytes>>10, 10) + "k"
	if out, err := exec.Command("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-N", "64", "-J", "size=4", image, size).CombinedOutput(); err != nil {
		t.Skipf("cannot make an ext4 file system: %v: %s", err, out)
	}
	return mount(t, "-o", "loop", image)
}

func needRoot(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		t.Skip("mounting a small file system needs root on Linux")
	}
}

func mount(t testing.TB, args ...string) string {
	t.Helper()
	needRoot(t)
	dir := t.TempDir()
	if out, err := exec.Command("mount", append(args, dir)...).CombinedOutput(); err != nil {
		t.Skipf("cannot mount a small file system: %v: %s", err, out)
	}
	t.Cleanup(func() {
		// Lazily, since a process that another test is starting may still hold
		// a copy of one of our descriptors.
		if out, err := exec.Command("umount", "-l", dir).CombinedOutput(); err != nil {
			t.Errorf("unmount %s: %v: %s", dir, err, out)
		}
	})
	return dir
}

// Fill uses up the free space in a folder from [Small] or [Ext4], as another
// program might. It returns the file that holds the space, and adds to the
// same one each time.
func Fill(t testing.TB, dir string) (path string) {
	t.Helper()
	const limit = 1 << 30
	path = filepath.Join(dir, "filler")
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	block := make([]byte, 4096)
	for range limit / len(block) {
		if _, err := f.Write(block); err != nil {
			return path
		}
	}
	t.Fatalf("%s is not on a small file system", dir)
	return path
}
