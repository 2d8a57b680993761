package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/storefile"
	"github.com/edgepost/edgepost/store"
)

// engineFlag reaches commands as a setting.
type engineFlag struct {
	Engine string `group:"Which node" placeholder:"sqlite|bolt" help:"The store's engine, if damage hides it."`
}

// A storeAccess backs a store up or checks it: through its running node, or in its file.
type storeAccess interface {
	Backup(ctx context.Context, path string) (size int64, err error)
	Check(ctx context.Context) (store.Report, error)
}

// access goes to the file only if no node is running on it.
func (f *nodeFlags) access(c *call) (storeAccess, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	// A store that is named on the command line beats EDGEPOST_ADDR.
	if f.Store != (storeFlags{}) && !c.gave("addr") {
		f.Addr = ""
	}
	if addr, err := storefile.Address(storefile.Path(s)); f.Addr != "" || addr != "" || err != nil {
		return f.connect(c)
	}
	file, err := existingStore(s)
	if errors.Is(err, store.ErrNotFound) && !namesStore(s) {
		return f.connect(c)
	}
	return file, err
}

func existingStore(s *settings.Settings) (storefile.File, error) {
	file, err := storefile.Find(s)
	if err == nil && !file.Exists {
		err = fmt.Errorf("store %s %w: name its folder with --data, or the file with --db", file.Path, store.ErrNotFound)
	}
	return file, err
}

// stoppedStore returns the store for a command that cannot work beside a running node.
func stoppedStore(c *call) (storefile.File, error) {
	s, err := c.settings()
	if err != nil {
		return storefile.File{}, err
	}
	if addr, _ := storefile.Address(storefile.Path(s)); addr != "" { // the engine's lock has the last word
		return storefile.File{}, fmt.Errorf("%w: a node is running on %s: stop it first", store.ErrLocked, storefile.Path(s))
	}
	return existingStore(s)
}

type backupCmd struct {
	File   string     `arg:"" help:"The new file. To restore it, stop the node and put it in the store's place."`
	Node   nodeFlags  `embed:""`
	Engine engineFlag `embed:""`
}

func (cmd *backupCmd) Run(ctx context.Context, c *call, source storeAccess) error {
	stop := c.working(ctx, "Copying the store to "+cmd.File)
	n, err := source.Backup(ctx, cmd.File)
	stop()
	return c.confirm(err, "Saved %s to %s.", size(n), cmd.File)
}

type checkCmd struct {
	JSON   bool       `name:"json" help:"Print JSON."`
	Node   nodeFlags  `embed:""`
	Engine engineFlag `embed:""`
}

func (cmd *checkCmd) Run(ctx context.Context, c *call, source storeAccess) error {
	report, err := source.Check(ctx)
	switch {
	case err != nil && len(report.Damage) == 0:
		return err
	case cmd.JSON:
		return errors.Join(err, c.sayJSON(report))
	case err != nil:
		return errors.Join(err, c.sayDamage(report), c.say("Intact: %s.", intact(report)))
	}
	return c.say("The store is intact: %s.", intact(report))
}

func intact(r store.Report) string {
	return count(r.Records, "record") + " and " + count(r.Keys, "key")
}

func (c *call) sayDamage(r store.Report) (err error) {
	for _, d := range r.Damage {
		err = c.say("Damaged: %v", d)
	}
	if r.More > 0 {
		err = c.say("Damaged: %s more.", count(r.More, "place"))
	}
	return err
}

type compactCmd struct {
	Store  storeFlags `embed:""`
	Engine engineFlag `embed:""`
}

func (*compactCmd) Run(ctx context.Context, c *call) error {
	file, err := stoppedStore(c)
	if err != nil {
		return err
	}
	stop := c.working(ctx, "Compacting "+file.Path)
	sizes, err := file.Compact(ctx)
	stop()
	return c.confirm(err, "Compacted %s from %s to %s.", file.Path, size(sizes.Before), size(sizes.After))
}

type salvageCmd struct {
	File   string     `arg:"" optional:"" help:"The new file (default: the store's name with .salvaged added)."`
	Store  storeFlags `embed:""`
	Engine engineFlag `embed:""`
}

func (cmd *salvageCmd) Run(ctx context.Context, c *call) error {
	file, err := stoppedStore(c)
	if err != nil {
		return err
	}
	cmd.File = cmp.Or(cmd.File, file.Path+".salvaged")
	report, err := file.Salvage(ctx, cmd.File)
	if err != nil {
		return err
	}
	lost, old := "Nothing was lost.", file.Path
	if len(report.Damage) > 0 {
		lost = "What is listed above was left out."
	}
	if file.Engine == storefile.SQLite {
		old += " and any -wal and -shm files beside it"
	}
	return errors.Join(
		c.sayDamage(report),
		c.say("Copied %s to %s. %s", intact(report), cmd.File, lost),
		c.say("To use the copy, move %s away, and give the copy that name.", old),
	)
}
