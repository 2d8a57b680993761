package cli

import (
	"fmt"

	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/app/internal/settings"
	"github.com/edgepost/edgepost/app/internal/storefile"
)

// storeFlags name a node by its store. They reach commands as settings.
type storeFlags struct {
	Data   settings.Path `group:"Which node" placeholder:"DIR" usual:"edgepost-data" help:"Its data folder."`
	DB     settings.Path `group:"Which node" placeholder:"FILE" help:"Its store, if that is elsewhere."`
	Config settings.Path `group:"Which node" placeholder:"FILE" help:"Its settings file."`
}

// nodeFlags name a running node.
type nodeFlags struct {
	Addr     string          `group:"Which node" env:"EDGEPOST_ADDR" placeholder:"ADDR" help:"HOST:PORT, a URL or unix:PATH (default: that of the node on the store, else 127.0.0.1:7420)."`
	APIToken settings.Secret `group:"Which node" name:"api-token" placeholder:"TOKEN" help:"Its token, if it has one."`
	APICA    string          `group:"Which node" name:"api-ca" env:"EDGEPOST_API_CA" placeholder:"FILE" help:"Authorities to trust for its TLS certificate."`
	Store    storeFlags      `embed:""`
}

// connect returns a client of the node that the flags name.
func (f *nodeFlags) connect(c *call) (*client.Client, error) {
	s, err := c.settings()
	if err != nil {
		return nil, err
	}
	addr, err := f.address(s)
	if err != nil {
		return nil, err
	}
	node, err := client.New(client.Options{Addr: addr, Token: string(s.APIToken), CAFile: f.APICA, Warn: c.warn})
	if err != nil {
		return nil, usageError{err}
	}
	c.opened = append(c.opened, node)
	return node, nil
}

// address returns "" for the default. A store that was named never leads to
// the default address, where another node may be listening.
func (f *nodeFlags) address(s *settings.Settings) (string, error) {
	if f.Addr != "" {
		return f.Addr, nil
	}
	path := storefile.Path(s)
	addr, err := storefile.Address(path)
	switch {
	case addr != "":
		return addr, nil
	case err == nil && namesStore(s):
		return "", fmt.Errorf("no node is running on %s: start one with \"edgepost run\", or give its address with --addr", path)
	}
	return listenAddr(s), nil
}

func listenAddr(s *settings.Settings) string {
	if s.Listen != "" && s.APICert != "" {
		return "https://" + s.Listen
	}
	return s.Listen
}

func namesStore(s *settings.Settings) bool { return s.Given("data") || s.Given("db") }
