package kafka

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/edgepost/edgepost/app/internal/bridge"
	"github.com/edgepost/edgepost/app/internal/bridge/bridgetest"
	"github.com/edgepost/edgepost/internal/testkit/kafkatest"
	"github.com/edgepost/edgepost/internal/testkit/testprog"
	"github.com/edgepost/edgepost/internal/testkit/wait"
	"github.com/edgepost/edgepost/outbox"
)

// onEachProtocol runs a test with the transactions of Kafka 4, where each commit raises
// the epoch, and with the earlier ones.
func onEachProtocol(t *testing.T, test func(t *testing.T, version kfake.Opt)) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"Kafka3": kversion.V3_5_0(), "Kafka4": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, kfake.MaxVersions(versions))
		})
	}
}

func TestTheDestinationConforms(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, version kfake.Opt) {
		bridgetest.Destination(t, func(t *testing.T) bridgetest.Target { return destinationTarget(t, version) })
	})
}

func destinationTarget(t *testing.T, version kfake.Opt) bridgetest.Target {
	const password, partitions, limit = "not-for-the-log", 3, 2000
	c := kafkatest.Proxied(t, version, kfake.EnableSASL(), kfake.Superuser("PLAIN", "edge", password))
	c.Access(t, kgo.SASL(plain.Auth{User: "edge", Pass: password}.AsMechanism()))
	if err := c.Fake.CreateTopic(defaultTopic, partitions, map[string]string{"max.message.bytes": fmt.Sprint(limit)}); err != nil {
		t.Fatal(err)
	}
	return bridgetest.Target{
		Addr: c.Brokers[0], Promise: bridgetest.Once, OrderByKey: true, Secrets: []string{password},
		Open: func(addr string) (bridge.Destination, error) {
			c.Advertise(addr)
			return NewDestination(DestinationOptions{Endpoint: bridge.Endpoint{URL: "kafka://edge:" + password + "@" + addr + "?sasl=plain"}, Scope: "n1/out"})
		},
		Effects: func() (effects []bridgetest.Effect) {
			for _, r := range c.Committed(t, defaultTopic, partitions) {
				effects = append(effects, bridgetest.Effect{Data: string(r.Value)})
			}
			return effects
		},
		Refuse: func(m *outbox.Message) func() {
			m.Headers = map[string]string{"Padding": noise(limit)}
			return func() { setTopicConfig(t, c, defaultTopic, "max.message.bytes", "100000") }
		},
	}
}

func setTopicConfig(t *testing.T, c *kafkatest.Cluster, topic, name, value string) {
	t.Helper()
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}
	resp, err := req.RequestWith(wait.Context(t), c.Client(t))
	if err != nil || resp.Resources[0].ErrorCode != 0 {
		t.Fatalf("set %s: %v, %+v", name, err, resp)
	}
}

func TestKcatReadsEachCommittedRecordOnceInThePartitionThatJavaPicks(t *testing.T) {
	t.Parallel()
	kcat := testprog.Path(t, "kcat")
	o := newOutlet(t, kafkatest.Start(t))
	o.options.Topic = o.cluster.Topic(t, 7)
	batch := o.numbered(1, 2, 3, 4)
	for i := range batch {
		batch[i].Committed = time.UnixMilli(1_700_000_000_000 + int64(i))
	}
	batch[0].ID, batch[0].Key, batch[0].Version = "e1", "order-7", 3
	batch[0].Headers = map[string]string{"Edgepost-Event": "e1", "Edgepost-TTL": "1m", "Trace": "abc"}
	batch[1].Data = nil
	batch[2].Data = []byte(noise(1 << 20)) // The first transaction is aborted for it.
	batch[3].Key = "ключ"
	o.deliver(o.open(), batch, "ssps")
	o.deliver(o.open(), batch, "aapa")

	run := func(input string, args ...string) string {
		cmd := exec.CommandContext(wait.Context(t), kcat, append([]string{"-b", strings.Join(o.cluster.Brokers, ","), "-q"}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("kcat: %v\n%s", err, out)
		}
		return string(out)
	}
	read := func(topic, format string) []string {
		out := run("", "-C", "-e", "-t", topic, "-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=10", "-f", format+"\n")
		return slices.Sorted(strings.Lines(out))
	}
	const from = "Edgepost-Subject=n1.readings,Edgepost-From=n1,"
	want := []string{
		"n1|0||1700000000001|Edgepost-Id=" + batch[1].ID + "," + from + "Edgepost-Time=2023-11-14T22:13:20.001Z\n",
		"order-7|1|1|1700000000000|Edgepost-Id=e1," + from + "Edgepost-Key=order-7,Edgepost-Version=3," +
			"Edgepost-Time=2023-11-14T22:13:20.000Z,Edgepost-Event=e1,Nats-Msg-Id=" + batch[0].MessageID + ",Trace=abc\n",
		"ключ|1|4|1700000000003|Edgepost-Id=" + batch[3].ID + "," + from + "Edgepost-Key=ключ,Edgepost-Time=2023-11-14T22:13:20.003Z\n",
	}
	if got := read(o.options.Topic, "%k|%S|%s|%T|%h"); !slices.Equal(got, want) {
		t.Errorf("kcat read\n%q\nwant\n%q", got, want)
	}
	asJava := o.cluster.Topic(t, 7)
	run("n1:x\norder-7:x\nключ:x\n", "-P", "-K:", "-t", asJava, "-X", "partitioner=murmur2")
	if got, want := read(o.options.Topic, "%k %p"), read(asJava, "%k %p"); !slices.Equal(got, want) {
		t.Errorf("the partitions are %q, want %q", got, want)
	}
}

func TestAnOutageNamesItsCauseAndEnds(t *testing.T) {
	t.Parallel()
	for cause, fault := range map[string]kfake.Fault{
		"NOT_ENOUGH_REPLICAS":                    {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas},
		"LEADER_NOT_AVAILABLE":                   {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.LeaderNotAvailable},
		"KAFKA_STORAGE_ERROR":                    {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.KafkaStorageError},
		"write to topic " + ProgressTopic:        {Keys: []kmsg.Key{kmsg.Produce}, Topic: ProgressTopic, Err: kerr.InvalidRecord},
		"the login needs the ACL Write on it":    {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed},
		"commit a transaction: UNKNOWN_SERVER_E": {Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.UnknownServerError},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			o := newOutlet(t, kafkatest.Fake(t))
			d := o.open()
			o.deliver(d, o.numbered(1), "s")
			fault.Count = -1
			faulty := o.cluster.Fake.Fault(fault)
			o.deliver(d, o.numbered(2, 3), "o-", cause)
			faulty.Remove()
			o.deliver(d, o.numbered(2, 3), "ss")
			o.expect("1 2 3")
		})
	}
}

func TestATopicThatIsMissingOrDeletedIsAnOutage(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	d := o.open()
	o.deliver(d, o.numbered(1), "s")
	o.cluster.DeleteTopic(t, o.topic)
	o.deliver(d, o.numbered(2), "o", o.topic, "UNKNOWN_TOPIC")
	o.deliver(d, o.numbered(2), "o", "topic "+o.topic+" does not exist")
	o.cluster.CreateTopic(t, o.topic, 1)
	o.deliver(d, o.numbered(2), "s")
	o.expect("2")
}

func TestBrokersThatCreateTopicsCreateOnlyThatOfTheMessages(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t, kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1)))
	o.topic, o.options.Topic = defaultTopic, ""
	o.deliver(o.open(), o.numbered(1), "s")
	o.expect("1")
}

func TestEachACLThatIsNeededIsNamed(t *testing.T) {
	t.Parallel()
	allow := func(resource kmsg.ACLResourceType, name string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	const topic, onProgress = kmsg.ACLResourceTypeTopic, " on topic " + ProgressTopic
	needs := []struct {
		acl  kfake.ACL
		says string
	}{
		{allow(topic, defaultTopic, kmsg.ACLOperationWrite), "ACL Write on topic edgepost,"},
		{allow(topic, ProgressTopic, kmsg.ACLOperationCreate), "--create --topic edgepost-progress --partitions 1 --replication-factor 3 --config cleanup.policy=compact"},
		{allow(topic, ProgressTopic, kmsg.ACLOperationDescribeConfigs), "DescribeConfigs" + onProgress},
		{allow(topic, ProgressTopic, kmsg.ACLOperationWrite), "write to topic " + ProgressTopic + ": the login needs the ACL Write"},
		{allow(topic, ProgressTopic, kmsg.ACLOperationRead), "Read, Write and DescribeConfigs" + onProgress},
		{allow(kmsg.ACLResourceTypeTransactionalId, "edgepost/out/edgepost", kmsg.ACLOperationWrite), "ACL Write on the transactional ID edgepost/out/edgepost"},
	}
	for without := range len(needs) + 1 {
		t.Run(fmt.Sprint(without), func(t *testing.T) {
			t.Parallel()
			var acls []kfake.ACL
			for i, need := range needs {
				if i != without {
					acls = append(acls, need.acl)
				}
			}
			c := kafkatest.Fake(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.SeedTopics(1, defaultTopic), kfake.User("PLAIN", "edge", "pw", acls...))
			o := &outlet{t: t, cluster: c, options: DestinationOptions{Scope: "out"}}
			o.options.Endpoint.URL = "kafka://edge:pw@" + c.Brokers[0] + "?sasl=plain"
			outcomes := append(try(wait.Context(t), o.open(), o.numbered(1)), try(wait.Context(t), o.open(), o.numbered(2))...)
			switch got := verdicts(outcomes); {
			case without == len(needs) && got == "ss":
			case without == len(needs) || got[1] != 'o' || !strings.Contains(outcomes[1].Error(), needs[without].says):
				t.Errorf("got %s: %v", got, outcomes[1])
			}
		})
	}
}

func TestASilentBrokerIsNamedWhenTheTimeIsUp(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Proxied(t))
	d := o.open()
	o.deliver(d, o.numbered(1), "s")
	o.cluster.Proxy.Blackhole()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if got := try(ctx, d, o.numbered(2)); verdicts(got) != "o" || !strings.Contains(got.Error(), "no answer within the route's timeout") {
		t.Errorf("got %v", got)
	}
}

func TestAPartitionWithoutALeaderIsAnOutage(t *testing.T) {
	t.Parallel()
	o := newOutlet(t, kafkatest.Fake(t))
	for i, topic := range []string{o.topic, ProgressTopic} {
		faulty := o.cluster.Fake.Fault(kfake.Fault{Topic: topic, Partitions: []int32{0}, Err: kerr.LeaderNotAvailable, Count: -1})
		d := o.open()
		o.deliver(d, o.numbered(i+1), "o", "topic "+topic, "LEADER_NOT_AVAILABLE")
		faulty.Remove()
		o.deliver(d, o.numbered(i+1), "s")
	}
}

func TestARefusedLoginIsAnOutage(t *testing.T) {
	t.Parallel()
	c := kafkatest.Fake(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "edge", "right"))
	o := &outlet{t: t, options: DestinationOptions{Endpoint: bridge.Endpoint{URL: "kafka://edge:wrong@" + c.Brokers[0]}}}
	o.deliver(o.open(), o.numbered(1), "o", "check the user and the password")
}
