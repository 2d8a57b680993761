package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/internal/backoff"
)

var errNoTopic = errors.New("does not exist: create it")

// awaitNewTopic calls known until it reports true, for the half second that brokers may
// take to learn of a topic that has just been created.
func awaitNewTopic(ctx context.Context, known func() bool) {
	for pause := 16 * time.Millisecond; !known() && pause <= 256*time.Millisecond; pause *= 2 {
		backoff.Sleep(ctx, pause)
	}
}

// findTopics says why each of the topics that cannot be written to is missing. As with the
// Java client, asking creates a topic where the brokers are set to do so. So it waits a
// moment for one, unless that was missing before.
func (w *writer) findTopics(ctx context.Context, topics []string) (missing map[string]error, err error) {
	awaitNewTopic(ctx, func() bool {
		missing, err = w.askForTopics(ctx, topics)
		for topic, cause := range missing {
			if w.missed[topic] == nil && !errors.Is(cause, kerr.TopicAuthorizationFailed) {
				return false
			}
		}
		return true
	})
	if len(w.missed) > maxTransaction { // Senders can name any number of topics.
		clear(w.missed)
	}
	maps.Copy(w.missed, missing)
	return missing, err
}

// askForTopics asks only about those that it has not found before.
func (w *writer) askForTopics(ctx context.Context, topics []string) (missing map[string]error, _ error) {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = true
	missing = map[string]error{}
	for _, topic := range topics {
		if topic != "" && !w.found[topic] && missing[topic] == nil {
			missing[topic] = fmt.Errorf("the cluster says nothing of topic %s", topic)
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: new(topic)})
		}
	}
	if len(missing) == 0 {
		return missing, nil
	}
	resp, err := req.RequestWith(ctx, w.client.kgo)
	if err != nil {
		return nil, w.client.failedTo("look for topic "+*req.Topics[0].Topic, err)
	}
	for _, t := range resp.Topics {
		if t.Topic == nil {
			continue
		}
		switch topic, err := *t.Topic, kerr.ErrorForCode(t.ErrorCode); {
		case err == nil:
			w.found[topic] = true
			delete(missing, topic)
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			missing[topic] = fmt.Errorf("topic %s %w", topic, errNoTopic)
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			missing[topic] = fmt.Errorf("the login needs the ACL Write on topic %s, which must exist: %w", topic, err)
		default:
			missing[topic] = fmt.Errorf("topic %s: %w", topic, err)
		}
	}
	return missing, nil
}
