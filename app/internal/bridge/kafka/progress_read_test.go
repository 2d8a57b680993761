package kafka

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// A replica that was off while compaction ran can have an aborted row without its marker.
func TestAnAbortedRowIsNotTakenForCommittedWhereItsMarkerIsGone(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, version kfake.Opt) {
		o := newOutlet(t, kafkatest.Fake(t, version))
		thaw := o.freezeAtCommit(o.open(), foreignMessages("aborted"))
		o.deliver(o.open(), foreignMessages("committed"), "s")
		thaw()
		reader := o.cluster.Client(t, kgo.ConsumeTopics(ProgressTopic), kgo.KeepControlRecords())
		var log []*kgo.Record // A row and its marker, twice.
		for len(log) < 4 {
			fetches := reader.PollFetches(wait.Context(t))
			o.must(fetches.Err())
			log = append(log, fetches.Records()...)
		}
		r := progressReader{into: o.open().progress}
		o.must(r.take(slices.Delete(log, 1, 2)))
		for _, m := range foreignMessages("aborted", "committed") {
			if known := !r.into.advance().add(&m); known != (m.ID == "committed") {
				t.Errorf("%s is known: %t", m.ID, known)
			}
		}
	})
}

// Confluent Cloud, for one, has a least size for a segment.
func TestTheProgressTopicDoesWithoutTheSettingsThatAClusterForbids(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	policy := kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation, Count: -1}
	strict := o.cluster.Fake.Fault(policy)
	o.deliver(o.open(), o.numbered(1), "o", "POLICY_VIOLATION", "--config cleanup.policy=compact`")
	strict.Remove()
	policy.When = func(req kmsg.Request) bool { return len(req.(*kmsg.CreateTopicsRequest).Topics[0].Configs) > 1 }
	o.cluster.Fake.Fault(policy)
	o.deliver(o.open(), o.numbered(1), "s")
}
