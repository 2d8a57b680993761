package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ProgressTopic holds the records of all scopes on a cluster, in its partition 0. A group's
// offsets could not: they expire, and hold 4 kB each.
const ProgressTopic = "edgepost-progress"

// progressConfigs are those of a new progress topic. Only the first is needed, and a
// managed service may forbid the others.
var progressConfigs = [][2]string{
	{"cleanup.policy", "compact"},
	// A start reads the newest segment whole, since Kafka never compacts that.
	{"segment.bytes", "8388608"},
	// Otherwise a broker would refuse the rows of a writer with a wrong clock.
	{"message.timestamp.type", "LogAppendTime"},
}

// progressHome says where the record of progress is read.
type progressHome struct {
	topicID [16]byte
	leader  int32
}

// ensureProgressTopic creates the topic if it is missing, and refuses one that would forget rows.
func ensureProgressTopic(ctx context.Context, c *client) (progressHome, error) {
	home, brokers, err := findProgressTopic(ctx, c)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		replicas := min(brokers, 3)
		refusal := createProgressTopic(ctx, c, replicas, progressConfigs)
		if errors.Is(refusal, kerr.PolicyViolation) || errors.Is(refusal, kerr.InvalidConfig) {
			refusal = createProgressTopic(ctx, c, replicas, progressConfigs[:1])
		}
		if refusal != nil {
			return home, refusal
		}
		awaitNewTopic(ctx, func() bool {
			home, _, err = findProgressTopic(ctx, c)
			return !kerr.IsRetriable(err)
		})
	}
	if err == nil {
		err = checkProgressTopic(ctx, c)
	}
	return home, progressFailure(c, err)
}

// progressFailure explains an error in reaching the progress topic.
func progressFailure(c *client, err error) error {
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return fmt.Errorf("the login needs the ACLs Read, Write and DescribeConfigs on topic %s: %w", ProgressTopic, err)
	}
	return c.failedTo("read topic "+ProgressTopic, err)
}

func findProgressTopic(ctx context.Context, c *client) (home progressHome, brokers int, _ error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: new(ProgressTopic)}}
	resp, err := req.RequestWith(ctx, c.kgo)
	if err != nil {
		return home, 0, err
	}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return home, len(resp.Brokers), err
		}
		for _, p := range t.Partitions {
			if p.Partition == 0 && p.Leader >= 0 {
				return progressHome{topicID: t.TopicID, leader: p.Leader}, len(resp.Brokers), nil
			}
		}
	}
	return home, len(resp.Brokers), kerr.LeaderNotAvailable
}

// createProgressTopic does not leave the replicas to the brokers, whose default is one.
func createProgressTopic(ctx context.Context, c *client, replicas int, configs [][2]string) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: ProgressTopic, NumPartitions: 1, ReplicationFactor: int16(replicas)}
	command := fmt.Sprintf("kafka-topics.sh --create --topic %s --partitions 1 --replication-factor %d", ProgressTopic, replicas)
	for _, config := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: config[0], Value: new(config[1])})
		command += " --config " + config[0] + "=" + config[1]
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, topic)
	resp, err := req.RequestWith(ctx, c.kgo)
	if err != nil {
		return c.failedTo("create topic "+ProgressTopic, err)
	}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			if t.ErrorMessage != nil {
				err = fmt.Errorf("%w The broker says %.200q", err, *t.ErrorMessage)
			}
			return fmt.Errorf("topic %s is missing, and edgepost may not create it; run `%s`: %w", ProgressTopic, command, err)
		}
	}
	return nil
}

func checkProgressTopic(ctx context.Context, c *client) error {
	policy := progressConfigs[0]
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: ProgressTopic, ConfigNames: policy[:1]},
	}
	resp, err := req.RequestWith(ctx, c.kgo)
	if err != nil {
		return err
	}
	found := "unknown"
	for _, r := range resp.Resources {
		if err := kerr.ErrorForCode(r.ErrorCode); err != nil {
			return err
		}
		for _, config := range r.Configs {
			if config.Name == policy[0] && config.Value != nil {
				found = *config.Value
			}
		}
	}
	if found != policy[1] {
		return fmt.Errorf("its %s is %.40q, so it could forget what was delivered: set %[1]s=%[3]s", policy[0], found, policy[1])
	}
	return nil
}
