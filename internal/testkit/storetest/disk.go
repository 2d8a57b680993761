package storetest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/internal/testkit/disktest"
	"github.com/edgepost/edgepost/store"
)

// onSmallDisks runs a test on each kind of small file system.
func onSmallDisks(t *testing.T, test func(t *testing.T, dir string)) {
	t.Run("tmpfs", func(t *testing.T) { test(t, disktest.Small(t, 6<<20)) })
	t.Run("ext4", func(t *testing.T) { test(t, disktest.Ext4(t, 12<<20)) })
}

// untilFull repeats write until it fails with ErrFull, and counts the successes.
func untilFull(t *testing.T, write func(i int) error) int {
	t.Helper()
	for i := range 100_000 {
		if err := write(i); err != nil {
			wantErr(t, err, store.ErrFull)
			return i
		}
	}
	t.Fatal("the disk never filled")
	return 0
}

// drain deletes log 0 as a relay would, and calls between after each step.
func (f fixture[Tx]) drain(records int, between func()) {
	f.t.Helper()
	const step = 400
	for sent := uint64(step); sent < uint64(records)+step; sent += step {
		f.write(func(d store.Data) error { return d.Keys().Put([]byte{layout.Outbox}, fmt.Append(nil, sent)) })
		between()
		f.write(func(d store.Data) error { return d.Log(0).Delete(sent-step+1, sent) })
	}
}

func (s suite[Tx]) fullDisk(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, dir string) {
		f := s.openWith(t, filepath.Join(dir, "db"), Options{})
		// A transaction that can never fit must leave the room to others.
		wantErr(t, f.try(func(d store.Data) error { return d.Log(1).Put(1, make([]byte, 13<<20)) }), store.ErrFull)
		for round := range 2 {
			records := 400 * untilFull(t, func(int) error { return f.try(add(400)) })
			records += 10 * untilFull(t, func(int) error { return f.Batch(t.Context(), f.with(add(10))) })
			if bytes := records * len(payload(1)); bytes < 3<<20 {
				t.Fatalf("in round %d the disk was full after only %d bytes", round, bytes)
			}
			// Other writes must not use up what draining needs.
			untilFull(t, func(i int) error {
				return f.Update(t.Context(), func(tx Tx) error { return s.Put(tx, fmt.Sprint(round, i), make([]byte, 9000)) })
			})
			untilFull(t, func(i int) error {
				return f.try(func(d store.Data) error {
					return d.Keys().Put(fmt.Appendf(nil, "s%d %d", round, i), make([]byte, 9000))
				})
			})
			must(t, f.Close())
			f = s.openWith(t, f.path, Options{})
			equal(t, "records", f.count(), records)
			f.drain(records, func() {})
			equal(t, "records", f.count(), 0)
		}
		must(t, second(f.Check(t.Context())))
	})
}

func (s suite[Tx]) hostileDisk(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, dir string) {
		f := s.openWith(t, filepath.Join(dir, "db"), Options{})
		for range 12 {
			f.write(add(400))
		}
		equal(t, "the disk is full", f.Health().DiskFull, false)
		filler := disktest.Fill(t, dir)
		equal(t, "the disk is full", f.Health().DiskFull, true)
		records := 12*400 + 100*untilFull(t, func(int) error { return f.try(add(100)) })
		wantErr(t, f.Backup(t.Context(), filepath.Join(dir, "backup")), store.ErrFull)
		must(t, f.Close())
		disktest.Fill(t, dir)
		f = s.openWith(t, f.path, Options{AutoSalvage: true})
		equal(t, "records", f.count(), records)
		f.drain(records, func() { disktest.Fill(t, dir) })

		f.write(add(400)) // in the pages that were freed
		untilFull(t, func(int) error { return f.try(add(400)) })
		must(t, os.Remove(filler))
		f.write(add(400))
		equal(t, "the disk is full", f.Health().DiskFull, false)
		must(t, second(f.Check(t.Context())))
	})
}

func (s suite[Tx]) levelsOff(t *testing.T) {
	const perRound = 2 << 20
	f := s.fresh(t)
	var seq uint64
	var settled int64
	for round := range 12 {
		for range 16 {
			f.write(func(d store.Data) error {
				for range 16 {
					seq++
					must(t, d.Log(0).Put(seq, make([]byte, perRound/256)))
				}
				return nil
			})
		}
		f.write(func(d store.Data) error { return d.Log(0).Delete(1, seq) })
		files, err := os.ReadDir(filepath.Dir(f.path))
		must(t, err)
		var size int64
		for _, file := range files {
			info, err := file.Info()
			must(t, err)
			size += info.Size()
		}
		if round == 4 {
			settled = size
		}
		if size > 2*perRound+32<<20 || round > 4 && size > settled+perRound/2 {
			t.Fatalf("in round %d the files take %d bytes, up from %d", round, size, settled)
		}
	}
}
