package kafka_test

import (
	"net/netip"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/outbox"
)

const madeAgain = "the topic was deleted and made again"

func TestWhatRetentionRemovedUnreadIsReportedOnce(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.write(0, "gone before the first start", "a")
	r.cluster.DeleteRecords(t, r.opts.Topic, 0, 1)
	r.start()
	r.expect("a")
	r.stop()

	r.write(0, "lost", "lost", "b")
	r.cluster.DeleteRecords(t, r.opts.Topic, 0, 4)
	r.start()
	r.expect("b")
	r.stop()

	r.cluster.DeleteRecords(t, r.opts.Topic, 0, 5) // All of that was read.
	r.write(0, "c")
	r.start()
	r.expect("c")
	const report = "partition 0, offset 2: records are lost: offsets 2 to 3 were removed"
	r.expectDead(report)
	if r.log.Count(report) != 1 {
		t.Errorf("the log has not one report:\n%s", r.log.String())
	}
}

func TestALossIsReportedWhateverSubjectsAreAllowedAndIsNeverSent(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 1)
	r.opts.Subject, r.opts.Group = "in.{key}", kafkatest.Name()
	r.configure(outbox.Config{Allow: []string{"in.k"}})
	r.start()
	r.awaitOffsets(0)
	r.stop()
	records := r.records(0, "lost", "a")
	records[1].Key = []byte("k")
	r.cluster.Produce(t, records...)
	r.cluster.DeleteRecords(t, r.opts.Topic, 0, 1)
	r.start()
	r.expect("a")
	r.stop()

	r.configure(outbox.Config{})
	if retried, refused, err := r.node.Outbox().RetryAllDead(t.Context()); retried != 0 || refused != 1 || err != nil {
		t.Errorf("%d letters were retried, and %d refused: %v", retried, refused, err)
	}
}

func TestATopicThatIsMadeAgainIsReportedAndReadFromItsBeginning(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Start(t), 2)
	r.opts.StartNew, r.opts.Group = true, kafkatest.Name()
	r.start()
	r.awaitOffsets(0, 0)
	r.write(0, "a", "b")
	r.expect("a", "b")

	r.cluster.DeleteTopic(t, r.opts.Topic)
	r.awaitStall("no such topic")
	r.cluster.CreateTopic(t, r.opts.Topic, 1)
	r.write(0, "c")
	r.expect("c")
	r.awaitOffsets(1)
	r.awaitNoStall()
	r.stop()

	// The new log is longer than the stored offset, so only the topic's ID tells.
	r.cluster.DeleteTopic(t, r.opts.Topic)
	r.cluster.CreateTopic(t, r.opts.Topic, 1)
	r.write(0, "d", "e", "f")
	r.start()
	r.expect("d", "e", "f")
	r.expectDead(madeAgain, madeAgain)
}

func TestGoingBackToTheTopicBeforeRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t), 1)
	clusters := []*kafkatest.Cluster{r.cluster, kafkatest.Fake(t, kfake.SeedTopics(1, r.opts.Topic))}
	for i, value := range []string{"a", "b", "c", "d"} {
		r.cluster = clusters[i%2]
		r.opts.Endpoint.URL = r.cluster.URL()
		r.write(0, value)
		r.start()
		r.expect(value)
		r.stop()
	}
	r.expectDead(madeAgain)
}

func TestWithoutTopicIDsAShorterLogIsReadFromItsBeginning(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t, kfake.MaxVersions(kversion.V2_4_0())), 1)
	r.opts.Group = "edge"
	r.write(0, "a", "b", "c")
	r.start()
	r.expect("a", "b", "c")
	r.awaitOffsets(3)
	r.stop()
	r.cluster.DeleteTopic(t, r.opts.Topic)
	r.cluster.CreateTopic(t, r.opts.Topic, 1)
	r.write(0, "d")
	r.start()
	r.expect("d")
	r.expectDead("the partition is read from its beginning")
}

func TestWithoutTopicIDsALeaderThatStaysOlderIsANewTopic(t *testing.T) {
	t.Parallel()
	r := newSourceRig(t, kafkatest.Fake(t, kfake.MaxVersions(kversion.V2_4_0())), 1)
	r.opts.Poll = sourcePoll / 5
	r.cluster.Fake.ShufflePartitionLeaders()
	r.write(0, "a")
	r.start()
	r.expect("a")
	r.stop()
	r.cluster.DeleteTopic(t, r.opts.Topic)
	r.cluster.CreateTopic(t, r.opts.Topic, 1)
	r.write(0, "b", "c")
	r.start()
	r.expect("b", "c")
	r.expectDead("the partition is read from its beginning")
}

// So it is from Kafka 3.1 on, until inter.broker.protocol.version is raised to 2.8.
func TestATopicWithoutAnIDIsReadFromABrokerThatFetchesByID(t *testing.T) {
	t.Parallel()
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Metadata.Int16(), 9)
	r := newSourceRig(t, kafkatest.Fake(t, kfake.MaxVersions(versions)), 1)
	r.opts.Group = "edge"
	r.write(0, "a")
	r.start()
	r.expect("a")
	r.awaitOffsets(1)
}

// storedBroker starts a broker on the files in dir. With port 0 it chooses one.
func storedBroker(t *testing.T, dir string, port int, opts ...kfake.Opt) *kafkatest.Cluster {
	return kafkatest.Fake(t, append(opts, kfake.DataDir(dir), kfake.Ports(port))...)
}

func TestAClusterThatGainsTopicIDsIsReadOnWhereItWas(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	r := newSourceRig(t, storedBroker(t, dir, 0, kfake.MaxVersions(kversion.V2_4_0())), 1)
	for _, value := range []string{"a", "b", "c"} {
		r.write(0, value)
		r.start()
		r.expect(value)
		r.stop()
		r.cluster.Fake.Close()
		r.cluster = storedBroker(t, dir, 0)
		r.opts.Endpoint.URL = r.cluster.URL()
	}
	r.expectDead()
}

// replaceLeader has the source read a, b, c and d. Then a broker takes over that had
// only a and b. Each broker's log first gets what its function does to it. After
// putBack the first broker is the leader again.
func replaceLeader(t *testing.T, first, second func(r *sourceRig)) (r *sourceRig, putBack func()) {
	port := int(netip.MustParseAddrPort(testprog.Address(t)).Port())
	ahead, behind := t.TempDir(), t.TempDir()
	r = newSourceRig(t, storedBroker(t, ahead, port), 1)
	use := func(dir string, port int) {
		r.cluster.Fake.Close()
		r.cluster = storedBroker(t, dir, port)
	}
	r.write(0, "a", "b")
	r.cluster.Fake.Close()
	r.must(os.CopyFS(behind, os.DirFS(ahead)))
	use(behind, 0)
	second(r)

	use(ahead, port)
	first(r)
	r.write(0, "c", "d")
	r.start()
	r.expect("a", "b", "c", "d")
	use(behind, port)
	return r, func() { use(ahead, port) }
}

func unchanged(*sourceRig) {}

func elect(r *sourceRig) { r.cluster.Fake.ShufflePartitionLeaders() }

func TestRecordsThatTakeTheOffsetsOfLostOnesAreReadToo(t *testing.T) {
	t.Parallel()
	r, _ := replaceLeader(t, unchanged, func(r *sourceRig) {
		elect(r)
		r.write(0, "x", "y", "z")
	})
	r.expect("x", "y", "z")
	r.expectDead("the cluster has lost offsets 2 to 3")
}

func TestALogThatWasCutBackUnderOneLeaderIsReportedAndFollowed(t *testing.T) {
	t.Parallel()
	r, _ := replaceLeader(t, unchanged, unchanged)
	r.expectDead("the broker has cut the log back, and it now ends at offset 2")
	r.write(0, "x")
	r.expect("x")
}

func TestALeaderThatHasNotHeardOfItsSuccessorMovesNoCursorBack(t *testing.T) {
	t.Parallel()
	r, putBack := replaceLeader(t, elect, unchanged)
	r.awaitStall("older than the records that were read")
	putBack()
	r.write(0, "e")
	r.expect("e")
	r.expectDead()
}
