package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/internal/backoff"
)

// awaitNewTopic calls known until it reports true, for the half second that brokers may
// take to learn of a topic that has just been created.
func awaitNewTopic(ctx context.Context, known func() bool) {
	for pause := 16 * time.Millisecond; !known() && pause <= 256*time.Millisecond; pause *= 2 {
		backoff.Sleep(ctx, pause)
	}
}

// topicFinder remembers which topics were there, and some that were not.
type topicFinder struct{ found, missed map[string]bool }

// find says why each of the topics that cannot be written to is missing.
//
// As with the Java client, asking creates a topic where the brokers are set to do so.
// So it waits a moment for a topic that it misses for the first time.
func (f *topicFinder) find(ctx context.Context, c *client, topics []string) (missing map[string]error, err error) {
	awaitNewTopic(ctx, func() bool {
		missing, err = f.ask(ctx, c, topics)
		for topic, cause := range missing {
			if !f.missed[topic] && !errors.Is(cause, kerr.TopicAuthorizationFailed) {
				return false
			}
		}
		return true
	})
	if len(f.missed) > maxTransaction { // Senders can name any number of topics.
		clear(f.missed)
	}
	for topic := range missing {
		f.missed[topic] = true
	}
	return missing, err
}

// ask leaves out the topics that were found before.
func (f *topicFinder) ask(ctx context.Context, c *client, topics []string) (missing map[string]error, _ error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = true
	missing = map[string]error{}
	for _, topic := range topics {
		if topic != "" && !f.found[topic] && missing[topic] == nil {
			missing[topic] = fmt.Errorf("the cluster says nothing of topic %s", topic)
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: new(topic)})
		}
	}
	if len(missing) == 0 {
		return missing, nil
	}
	resp, err := req.RequestWith(ctx, c.kgo)
	if err != nil {
		return nil, c.failedTo("look for topic "+*req.Topics[0].Topic, err)
	}
	for _, t := range resp.Topics {
		if t.Topic == nil {
			continue
		}
		switch topic, err := *t.Topic, kerr.ErrorForCode(t.ErrorCode); {
		case err == nil:
			f.found[topic] = true
			delete(f.missed, topic)
			delete(missing, topic)
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			missing[topic] = fmt.Errorf("topic %s does not exist: create it", topic)
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			missing[topic] = fmt.Errorf("the login needs the ACL Write on topic %s, which must exist: %w", topic, err)
		default:
			missing[topic] = fmt.Errorf("topic %s: %w", topic, err)
		}
	}
	return missing, nil
}
