package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/edgepost/edgepost/app"
	"github.com/edgepost/edgepost/app/internal/api"
	"github.com/edgepost/edgepost/app/internal/client"
	"github.com/edgepost/edgepost/inbox"
	"github.com/edgepost/edgepost/internal/backoff"
	"github.com/edgepost/edgepost/internal/ids"
	"github.com/edgepost/edgepost/outbox"
)

func receiptText(r app.Receipt) string {
	text := fmt.Sprintf("%s on %s, in route %s", r.State, r.Node, r.Route)
	if r.Error != "" {
		text += ": " + r.Error
	}
	return text
}

// awaitReceipts prints a message's first receipt, or those of all members of its group,
// and fails unless they say done. It outlasts a restart of the node.
func awaitReceipts(ctx context.Context, c *call, node *client.Client, id string, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	_, toGroup := ids.ParseSpan(id)
	group := groupWait{printed: map[app.Receipt]bool{}}
	look := lookForFirst
	if toGroup {
		look = group.look
	}
	for tries := 1; backoff.Sleep(ctx, backoff.Delay(tries, 5*time.Millisecond, 500*time.Millisecond)); tries++ {
		m, err := node.Message(ctx, id)
		problem, answered := errors.AsType[*api.Problem](err)
		if answered && problem.Status != http.StatusNotFound && problem.Status != http.StatusServiceUnavailable {
			return err
		}
		if err != nil {
			continue
		}
		over, err := look(c, m)
		if over || err != nil {
			return err
		}
	}
	lacking := "no receipt has come yet"
	if len(group.silent) > 0 {
		lacking = "no receipt has come yet from " + firstNames(group.silent)
	}
	return fmt.Errorf("%s, and the message still stands: look again with \"edgepost outbox show %s\"", lacking, id)
}

func lookForFirst(c *call, m api.Standing) (over bool, _ error) {
	switch {
	case len(m.Receipts) > 0 && m.Receipts[0].State == inbox.Done:
		return true, c.say("%s", receiptText(m.Receipts[0]))
	case len(m.Receipts) > 0:
		return true, errors.New(receiptText(m.Receipts[0]))
	case m.State == outbox.Dead:
		return true, fmt.Errorf("the message could not be sent, and is a dead letter: %s", m.Error)
	case m.State == outbox.Dropped:
		return true, errors.New("the message expired or was replaced before it was sent")
	}
	return false, nil
}

// groupWait follows a message to a group until each member has answered.
type groupWait struct {
	printed map[app.Receipt]bool
	silent  []string
}

// look prints the receipts that are new.
func (w *groupWait) look(c *call, m api.Standing) (over bool, _ error) {
	var failed []string
	for _, r := range m.Receipts {
		if r.State != inbox.Done && (len(failed) == 0 || failed[len(failed)-1] != r.Node) {
			failed = append(failed, r.Node)
		}
		if !w.printed[r] {
			w.printed[r] = true
			if err := c.say("%s", receiptText(r)); err != nil {
				return true, err
			}
		}
	}
	w.silent = m.Unanswered
	switch {
	case m.State == outbox.Dead:
		return true, fmt.Errorf("not every copy could be sent (%s): %s", copiesText(m.Copies), m.Error)
	case m.State == outbox.Dropped:
		return true, fmt.Errorf("not every copy was sent, since some expired or were replaced (%s)", copiesText(m.Copies))
	case m.Unanswered == nil:
		return true, errors.New("the hub no longer keeps all of this message's receipts, so it cannot tell who has answered")
	case len(m.Unanswered) > 0:
		return false, nil
	case len(failed) > 0:
		return true, fmt.Errorf("the message is not done on %s", firstNames(failed))
	}
	if gone := goneMembers(m); gone != "" {
		return true, fmt.Errorf("%s left the fleet without an answer", gone)
	}
	return true, nil
}
