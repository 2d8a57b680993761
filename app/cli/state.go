package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
)

type stateCmd struct {
	Get stateGetCmd `cmd:"" help:"Print a key's value."`
	Set stateSetCmd `cmd:"" help:"Set a key to a JSON value."`
	Rm  stateRmCmd  `cmd:"" help:"Delete a key."`
	Ls  stateLsCmd  `cmd:"" help:"List keys with their values."`

	Node nodeFlags `embed:""`
}

type stateGetCmd struct {
	Key  string `arg:"" help:"The key."`
	JSON bool   `name:"json" help:"Print the key, the value and the version."`
}

func (cmd *stateGetCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	entry, err := node.State(ctx, cmd.Key)
	switch {
	case err != nil:
		return err
	case cmd.JSON:
		return c.sayJSON(entry)
	}
	return c.sayJSON(entry.Value)
}

// change is what state set and state rm share.
type change struct {
	Key       string  `arg:"" help:"The key."`
	IfVersion *uint64 `placeholder:"N" help:"Only if the key has this version; 0 means that it must not exist."`
}

func (ch change) commit(ctx context.Context, node *client.Client, tx api.Tx) (api.Committed, error) {
	if ch.IfVersion != nil {
		tx.Check = []api.Check{{Key: ch.Key, Version: ch.IfVersion}}
	}
	done, err := node.Tx(ctx, tx)
	return done, api.WithoutOperation(err)
}

type stateSetCmd struct {
	Change change `embed:""`
	Value  string `arg:"" help:"Any JSON, such as 42 or {\"left\":3}."`
	String bool   `help:"Take the value as plain text, and store it as a JSON string."`
}

func (cmd *stateSetCmd) Run(ctx context.Context, c *call, node *client.Client) (err error) {
	value := cmd.Value
	switch {
	case !utf8.ValidString(value):
		return usageError{errors.New("the value is not UTF-8")}
	case cmd.String:
		if value, err = encode(value); err != nil {
			return err
		}
	case !json.Valid([]byte(value)):
		return usageError{fmt.Errorf("the value %.80q is not JSON: to store it as text, add --string", value)}
	}
	key := cmd.Change.Key
	done, err := cmd.Change.commit(ctx, node, api.Tx{Set: []api.Set{{Key: key, Value: json.RawMessage(value)}}})
	return c.confirm(err, "Set %s, now at version %d.", key, done.Versions[key])
}

type stateRmCmd struct {
	Change change `embed:""`
}

func (cmd *stateRmCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	_, err := cmd.Change.commit(ctx, node, api.Tx{Delete: []string{cmd.Change.Key}})
	return c.confirm(err, "There is no key %s now.", cmd.Change.Key)
}

type stateLsCmd struct {
	Prefix string    `arg:"" optional:"" help:"List only the keys that start with this."`
	List   listFlags `embed:""`
}

func (cmd *stateLsCmd) Run(ctx context.Context, c *call, node *client.Client) error {
	return listing[api.Entry]{
		none:    "No keys.",
		heading: []string{"KEY", "VERSION", "VALUE"},
		row:     func(e api.Entry) []string { return []string{e.Key, fmt.Sprint(e.Version), brief(string(e.Value))} },
		page: func(p client.Page) (api.Page[api.Entry], error) {
			page, err := node.ListState(ctx, cmd.Prefix, p)
			return api.Page[api.Entry]{Messages: page.Entries, Next: page.Next}, err
		},
	}.print(c, cmd.List)
}
