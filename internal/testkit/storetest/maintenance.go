package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgepost/edgepost/internal/backup"
	"github.com/edgepost/edgepost/internal/layout"
	"github.com/edgepost/edgepost/store"
)

// The sample store holds these, and as many values of the application's as keys.
const (
	sampleRecords = 300
	sampleKeys    = 60
	pageSize      = 4096
)

var quiet = slog.New(slog.DiscardHandler)
var hushed = Options{NoSync: true, Logger: quiet}

func sampleKey(i int) []byte   { return fmt.Appendf(nil, "key %04d", i) }
func sampleValue(i int) []byte { return fmt.Appendf(nil, "value %04d %0200d", i, i) }

// sample returns the bytes of a store with trees of several pages.
func (s suite[Tx]) sample(t *testing.T) []byte {
	f := s.fresh(t)
	must(t, f.Update(t.Context(), func(tx Tx) error {
		d, err := f.Data(tx)
		must(t, err)
		for i := range sampleKeys {
			must(t, d.Keys().Put(sampleKey(i), sampleValue(i)))
			must(t, s.Put(tx, fmt.Sprint(i), sampleValue(-i)))
		}
		return add(sampleRecords)(d)
	}))
	path := tempPath(t)
	must(t, f.Backup(t.Context(), path))
	f = s.open(t, path)
	f.write(func(d store.Data) error { return d.Keys().Delete(backup.Key) })
	must(t, f.Close())
	return readFile(t, path)
}

// survivors counts what is left of the sample, and fails on anything wrong.
func (s suite[Tx]) survivors(f fixture[Tx]) (records, keys, own int) {
	f.t.Helper()
	must(f.t, f.View(f.t.Context(), func(tx Tx) error {
		d, err := f.Data(tx)
		must(f.t, err)
		for i := range sampleKeys {
			if value, err := d.Keys().Get(sampleKey(i)); !errors.Is(err, store.ErrNotFound) {
				must(f.t, err)
				equal(f.t, "value", string(value), string(sampleValue(i)))
				keys++
			}
			// The whole table may be gone, which counts the same.
			if value, _ := s.Get(tx, fmt.Sprint(i)); bytes.Equal(value, sampleValue(-i)) {
				own++
			}
		}
		return nil
	}))
	return f.count(), keys, own
}

func (s suite[Tx]) backup(t *testing.T) {
	f, path := s.open(t, fileWith(t, s.sample(t))), tempPath(t)
	f.write(func(d store.Data) error {
		must(t, add(5)(d))
		return f.Backup(t.Context(), path)
	})
	content := readFile(t, path)
	wantErr(t, f.Backup(t.Context(), path), store.ErrConflict)
	untouched(t, path, content)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	wantErr(t, f.Backup(ctx, path+"2"), context.Canceled)
	files, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	equal(t, "files beside the backup", len(files), 1)

	report, err := s.Check(t.Context(), path)
	must(t, err)
	equal(t, "report, with the backup's mark", report.String(), "300 records and 61 keys are intact")
	equal(t, "contents", fmt.Sprint(s.survivors(s.open(t, path))), "300 60 60")
}

func (s suite[Tx]) compact(t *testing.T) {
	f := s.open(t, fileWith(t, s.sample(t)))
	f.write(func(d store.Data) error { return d.Log(1).Put(1, make([]byte, 8<<20)) })
	f.write(func(d store.Data) error { return d.Log(1).Delete(1, 1) })
	must(t, f.Close())
	sizes, err := s.Compact(t.Context(), f.path)
	must(t, err)
	if sizes.Before < 8<<20 || sizes.After > 1<<20 {
		t.Fatalf("sizes: %+v", sizes)
	}
	equal(t, "size", int64(len(readFile(t, f.path))), sizes.After)
	must(t, second(s.Check(t.Context(), f.path)))
	equal(t, "contents", fmt.Sprint(s.survivors(s.open(t, f.path))), "300 60 60")

	missing := tempPath(t)
	wantErr(t, second(s.Compact(t.Context(), missing)), fs.ErrNotExist)
	wantErr(t, second(s.Check(t.Context(), missing)), fs.ErrNotExist)
	wantErr(t, second(s.Salvage(t.Context(), missing, tempPath(t))), fs.ErrNotExist)
}

func (s suite[Tx]) damagedRecord(t *testing.T) {
	content := bytes.ReplaceAll(s.sample(t), []byte("record 00000007"), []byte("record 0000000X"))
	path := fileWith(t, bytes.ReplaceAll(content, []byte("value 0009"), []byte("value 000X")))
	f := s.openWith(t, path, hushed)
	f.read(func(d store.Data) error {
		wantErr(t, second(d.Log(0).Get(7)), store.ErrCorrupt)
		wantErr(t, second(d.Keys().Get(sampleKey(9))), store.ErrCorrupt)
		n := 0
		for e, err := range d.Log(0).Scan(1) {
			must(t, err)
			equal(t, "damaged", e.Damaged, e.Seq == 7)
			n++
		}
		for e, err := range d.Keys().Scan(nil, []byte("z")) {
			must(t, err)
			equal(t, "damaged", e.Damaged, bytes.Equal(e.Key, sampleKey(9)))
			n++
		}
		equal(t, "entries", n, sampleRecords+sampleKeys)
		return nil
	})
	report, err := f.Check(t.Context())
	wantErr(t, err, store.ErrCorrupt)
	equal(t, "report", report.String(), "299 records and 59 keys are intact\n"+
		"keys: key \"key 0009\" fails its checksum\nlog 0: record 7 fails its checksum")

	// A damaged record alone is no reason to replace the file.
	path = fileWith(t, content)
	s.openWith(t, path, Options{AutoSalvage: true, NoSync: true, Logger: quiet})
	wantErr(t, second(os.Stat(path+".damaged-1")), fs.ErrNotExist)
}

// refusedUntouched checks that every way into a file fails and changes nothing.
func (s suite[Tx]) refusedUntouched(t *testing.T, content []byte, want error) {
	t.Helper()
	path, dst := fileWith(t, content), tempPath(t)
	wantErr(t, second(s.Open(path, Options{})), want)
	wantErr(t, second(s.Open(path, Options{AutoSalvage: true})), want)
	wantErr(t, second(s.Check(t.Context(), path)), want)
	wantErr(t, second(s.Compact(t.Context(), path)), want)
	wantErr(t, second(s.Salvage(t.Context(), path, dst)), want)
	wantErr(t, second(os.Stat(dst)), fs.ErrNotExist)
	untouched(t, path, content)
}

func (s suite[Tx]) foreignFile(t *testing.T) {
	for _, content := range []string{"", "x", "a short note", strings.Repeat("a long letter\n", 5000), string(make([]byte, 1<<16))} {
		s.refusedUntouched(t, []byte(content), store.ErrCorrupt)
	}
	wantErr(t, second(s.Open("", Options{})), store.ErrInvalid)
	wantErr(t, second(s.Open(t.TempDir(), Options{})), store.ErrInvalid)
	wantErr(t, second(s.Open(filepath.Join(tempPath(t), "db"), Options{})), fs.ErrNotExist)
}

func (s suite[Tx]) newerFormat(t *testing.T) {
	f := s.fresh(t)
	must(t, f.Update(t.Context(), func(tx Tx) error { return s.SetFormat(tx, layout.Format+1) }))
	must(t, f.Close())
	s.refusedUntouched(t, readFile(t, f.path), store.ErrNewerFormat)
}

// spoil returns content with one fault of the kinds that flash cards have.
func spoil(content []byte, seed uint64) []byte {
	r, b := rand.New(rand.NewPCG(seed, 0)), slices.Clone(content)
	page := func() []byte { return b[r.IntN(len(b)/pageSize)*pageSize:][:pageSize] }
	switch seed % 6 {
	case 0:
		return b[:r.IntN(len(b))]
	case 1:
		clear(page())
	case 2:
		copy(page(), page())
	case 3:
		sector := page()[r.IntN(8)*512:][:512]
		for i := range sector {
			sector[i] = byte(r.Uint32())
		}
	default: // where the lengths and links are
		page()[r.IntN(64)] ^= 1 << r.IntN(8)
	}
	return b
}

// seeds is the number of damaged files that each engine is tried on.
const seeds uint64 = 72

func (s suite[Tx]) seededDamage(t *testing.T) {
	sample := s.sample(t)
	all := []uint64{470, 530, 629} // a leaf over a root, twice, and a bucket's name
	for seed := range seeds {
		all = append(all, seed)
	}
	for _, seed := range all {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			content := spoil(sample, seed)
			path, dst := fileWith(t, content), tempPath(t)
			_, checkErr := s.Check(t.Context(), path)
			if checkErr != nil {
				wantErr(t, checkErr, store.ErrCorrupt)
			}
			report, err := s.Salvage(t.Context(), path, dst)
			untouched(t, path, content)
			if err != nil {
				wantErr(t, err, store.ErrCorrupt)
				equal(t, "salvage gave up on a file with its start intact", bytes.HasPrefix(content, sample[:32]), false)
			} else {
				must(t, second(s.Check(t.Context(), dst)))
				records, keys, _ := s.survivors(s.open(t, dst))
				equal(t, "reported counts", fmt.Sprint(report.Records, report.Keys), fmt.Sprint(records, keys))
				if (records < sampleRecords || keys < sampleKeys) && (len(report.Damage) == 0 || checkErr == nil) {
					t.Fatalf("a silent loss: check says %v, and salvage %v", checkErr, report)
				}
			}
			s.useDamaged(t, path, checkErr != nil)
		})
	}
}

// useDamaged works on a file that may be damaged. Any error must say so.
func (s suite[Tx]) useDamaged(t *testing.T, path string, damaged bool) {
	allow := func(err error) bool {
		t.Helper()
		if err != nil && (!damaged || !errors.Is(err, store.ErrCorrupt)) {
			t.Fatalf("damaged: %v; error: %v", damaged, err)
		}
		return err != nil
	}
	db, err := s.Open(path, hushed)
	if allow(err) {
		return
	}
	defer db.Close()
	f := fixture[Tx]{db, t, path}
	allow(f.View(t.Context(), f.with(func(d store.Data) error {
		for e, err := range d.Log(0).Scan(1) {
			if err != nil {
				return err
			}
			equal(t, "a wrong record passed its checksum", !e.Damaged && !bytes.Equal(e.Value, payload(e.Seq)), false)
		}
		return nil
	})))
	allow(f.try(add(50)))
	allow(f.try(func(d store.Data) error { return d.Log(0).Delete(1, 200) }))
	allow(f.try(func(d store.Data) error { return d.Keys().Put(sampleKey(30), nil) }))
}

func (s suite[Tx]) lostPage(t *testing.T) {
	sample := s.sample(t)
	// The first pages say where everything else is.
	for at := 2 * pageSize; at < len(sample); at += pageSize {
		content := slices.Clone(sample)
		lost := sample[at : at+pageSize]
		clear(content[at : at+pageSize])
		dst := tempPath(t)
		must(t, second(s.Salvage(t.Context(), fileWith(t, content), dst)))
		f := s.open(t, dst)
		records, keys, _ := s.survivors(f)
		must(t, f.Close())
		if records < sampleRecords-bytes.Count(lost, []byte("record 0")) || keys < sampleKeys-bytes.Count(lost, []byte("key 0")) {
			t.Errorf("without page %d, only %d records and %d keys are left", at/pageSize, records, keys)
		}
	}
}

// withoutPage returns content with zeros for each page that holds text.
func withoutPage(content, text []byte) []byte {
	content = slices.Clone(content)
	for page := range slices.Chunk(content, pageSize) {
		if bytes.Contains(page, text) {
			clear(page)
		}
	}
	return content
}

func (s suite[Tx]) selfSalvage(t *testing.T) {
	content := withoutPage(s.sample(t), payload(150))
	path := fileWith(t, content)
	var log bytes.Buffer
	opts := Options{AutoSalvage: true, NoSync: true, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	f := s.openWith(t, path, opts)
	records, keys, own := s.survivors(f)
	if records < sampleRecords-20 || records == sampleRecords || keys != sampleKeys || own != sampleKeys {
		t.Fatalf("%d records, %d keys and %d of the application's values are left", records, keys, own)
	}
	untouched(t, path+".damaged-1", content)
	if !strings.Contains(log.String(), ".damaged-1") || !strings.Contains(log.String(), "record 1") {
		t.Fatalf("the log names neither the file nor the loss:\n%s", &log)
	}
	f.write(add(1))
	must(t, f.Close())

	log.Reset()
	must(t, s.openWith(t, path, opts).Close())
	equal(t, "the log of a sound store", log.String(), "")

	// It is known to have been a store, by the files beside it.
	must(t, os.Truncate(path, 0))
	wantErr(t, second(s.Open(path, Options{})), store.ErrCorrupt)
	equal(t, "records", s.openWith(t, path, opts).count(), 0)
	equal(t, "the loss is logged", strings.Contains(log.String(), ".damaged-2"), true)
}

func (s suite[Tx]) interruptedSalvage(t *testing.T) {
	sample := s.sample(t)
	damaged := withoutPage(sample, payload(150))
	for _, suffix := range []string{"", ".damaged-1"} { // before and after it was set aside
		path := tempPath(t)
		must(t, os.WriteFile(path+suffix, damaged, 0o600))
		must(t, os.WriteFile(path+"-salvaged", sample, 0o600))
		equal(t, "records", s.openWith(t, path, hushed).count(), sampleRecords)
		untouched(t, path+".damaged-1", damaged)
	}
}
