package proof

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// A disk is ext4 on a loop device. Its image holds what the file system has
// written out, and nothing of what is still in its cache.
type disk struct {
	t          *testing.T
	image, dir string
	device     string
	mounted    bool
}

func newDisk(t *testing.T) *disk {
	if os.Geteuid() != 0 {
		t.Skip("a power cut needs root, to mount a loop device")
	}
	d := &disk{t: t, image: filepath.Join(t.TempDir(), "image"), dir: t.TempDir()}
	for _, probe := range [][]string{
		{"losetup", "--find"},
		{"mkfs.ext4", "-q", "-b", "4096", "-N", "1024", "-J", "size=4", "-E", "lazy_itable_init=0,lazy_journal_init=0", d.image, "256m"},
	} {
		if out, err := exec.Command(probe[0], probe[1:]...).CombinedOutput(); err != nil {
			t.Skipf("a power cut needs ext4 on a loop device: %s: %v: %s", probe[0], err, out)
		}
	}
	t.Cleanup(d.unmount)
	d.mount()
	return d
}

func (d *disk) run(program string, args ...string) string {
	d.t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		d.t.Fatalf("%s %v: %v: %s", program, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// mount leaves the loop device to the kernel, which frees it at the unmount.
func (d *disk) mount() {
	d.run("mount", "-o", "loop", d.image, d.dir)
	d.mounted = true
	d.device = filepath.Base(d.run("findmnt", "-n", "-o", "SOURCE", d.dir))
}

// unmount is lazy, since a process that another test is starting may hold a
// copy of one of our descriptors.
func (d *disk) unmount() {
	if d.mounted {
		d.mounted = false
		d.run("umount", "-l", d.dir)
	}
}

// writeBack empties the cache, as the kernel does now and then.
func (d *disk) writeBack() { d.run("sync", "-f", d.dir) }

// activity changes with each write to the device.
func (d *disk) activity() (writes string, idle bool) {
	stat, err := os.ReadFile("/sys/block/" + d.device + "/stat")
	must(d.t, err)
	const sectorsWritten, inFlight = 6, 8
	fields := strings.Fields(string(stat))
	return fields[sectorsWritten], fields[inFlight] == "0"
}

// photograph copies the image as it is at one instant.
func (d *disk) photograph() {
	wait.Until(d.t, "the device is still for the length of a copy", func() bool {
		before, wasIdle := d.activity()
		d.run("cp", "--sparse=always", d.image, d.image+".copy")
		after, idle := d.activity()
		return wasIdle && idle && before == after
	})
}

// reboot goes on from the photograph.
func (d *disk) reboot() {
	d.unmount()
	must(d.t, os.Rename(d.image+".copy", d.image))
	d.mount()
}
