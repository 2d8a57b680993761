package cli

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/edgepost/edgepost/app/internal/client"
)

// Kong's Parse, Validate and Run look methods up by name. If any of them can be
// reached, the linker keeps every exported method in the binary, which costs
// megabytes. So kong only reads the arguments and prints help. This file and
// usage.go do the rest, and none of kong's hooks is called.

// parse fills in the command that args name, unless they ask for help. Even
// with an error, parsed has as much as was understood.
func parse(parser *kong.Kong, args []string) (parsed *kong.Context, help bool, err error) {
	parsed, err = kong.Trace(parser, args)
	if err = cmp.Or(err, parsed.Error); err != nil {
		return parsed, false, err
	}
	if slices.ContainsFunc(parsed.Path, func(step *kong.Path) bool { return step.Flag == parser.Model.HelpFlag }) {
		return parsed, true, parsed.PrintUsage(false)
	}
	if err := parsed.Reset(); err != nil {
		return parsed, false, err
	}
	if _, err := parsed.Apply(); err != nil {
		return parsed, false, err
	}
	return parsed, false, checkUsage(parsed)
}

// The forms of a command's Run method. The last two need [nodeFlags] in the
// command, or in one above it.
type (
	plainCommand interface{ Run(*call) error }
	longCommand  interface {
		Run(context.Context, *call) error
	}
	nodeCommand interface {
		Run(context.Context, *call, *client.Client) error
	}
	storeCommand interface {
		Run(context.Context, *call, storeAccess) error
	}
)

// run runs the command that was parsed.
func (c *call) run(ctx context.Context) error {
	selected := c.parsed.Selected()
	switch cmd := selected.Target.Addr().Interface().(type) {
	case plainCommand:
		return cmd.Run(c)
	case longCommand:
		return cmd.Run(ctx, c)
	case nodeCommand:
		node, err := nodeFlagsOf(selected).connect(c)
		if err != nil {
			return err
		}
		return cmd.Run(ctx, c, node)
	case storeCommand:
		source, err := nodeFlagsOf(selected).access(c)
		if err != nil {
			return err
		}
		return cmd.Run(ctx, c, source)
	}
	return fmt.Errorf("%s has no Run method of a known form", selected.FullPath())
}

// nodeFlagsOf returns those of cmd, or of the nearest command above it that has them.
func nodeFlagsOf(cmd *kong.Node) *nodeFlags {
	for ; cmd != nil; cmd = cmd.Parent {
		for _, part := range partsOf(cmd) {
			if flags, ok := reflect.TypeAssert[*nodeFlags](part); ok {
				return flags
			}
		}
	}
	return nil
}

// partsOf returns pointers to a command, and to the sets of flags that it embeds.
func partsOf(cmd *kong.Node) []reflect.Value {
	parts := []reflect.Value{cmd.Target.Addr()}
	for i := 0; i < len(parts); i++ {
		for field, value := range parts[i].Elem().Fields() {
			if _, embedded := field.Tag.Lookup("embed"); embedded {
				parts = append(parts, value.Addr())
			}
		}
	}
	return parts
}
