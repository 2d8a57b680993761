package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/internal/engine"
	"github.com/edgepost/edgepost/store"
)

// Backup saves a snapshot of the node's store as a new, private file on this
// machine, and returns its size. The file appears complete and on disk, or not
// at all. If path exists, Backup fails with [store.ErrConflict].
func (c *Client) Backup(ctx context.Context, path string) (size int64, err error) {
	err = engine.Create(path, func(tmp string) error {
		resp, err := c.send(ctx, http.MethodPost, "/v1/backup", nil, nil)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if kind := resp.Header.Get("Content-Type"); kind != "application/octet-stream" {
			return c.notANode(fmt.Sprintf("it sent %.80q", kind))
		}
		file, err := os.OpenFile(tmp, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		size, err = io.Copy(file, resp.Body)
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return 0, fmt.Errorf("back up to %s: %w", path, err)
	}
	return size, nil
}

// Check tests the node's store. If it is damaged, Check returns the report
// together with [store.ErrCorrupt].
func (c *Client) Check(ctx context.Context) (store.Report, error) {
	answer, err := post[api.Checked](ctx, c, "/v1/check", "", nil)
	if err == nil && answer.Error != "" {
		err = damage(answer.Error)
	}
	return answer.Report, err
}

// damage is the node's own words for a [store.ErrCorrupt].
type damage string

func (d damage) Error() string { return string(d) }
func (damage) Unwrap() error   { return store.ErrCorrupt }
