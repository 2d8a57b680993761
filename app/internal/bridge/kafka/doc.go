// Package kafka is Kafka as a destination and as a source.
//
// Both reach a cluster in the same way:
//
//	address.go  what a URL says: brokers, TLS and the login
//	client.go   connections, and what their failures mean
//	conn.go     reads that last on a slow link
//	fetch.go    a fetch, by a topic's ID or by its name
//
// A [Destination] commits messages together with its record of progress, which is a copy
// of its rows in [ProgressTopic]. The copy is whole for as long as one writer lasts. After
// any failure a new writer fences the old, and reads what the copy lacks.
//
//	destination.go     the options, and replacing the writer
//	delivery.go        cutting a batch into transactions, finding a refused record
//	outgoing.go        a message's topic, record and partition
//	topic_finder.go    whether a topic is there
//	writer.go          one producer's transactions
//	writer_errors.go   what their failures mean
//	progress.go        the record, and what a transaction adds to it
//	progress_read.go   reading it back
//	progress_topic.go  creating and checking its topic
//
// A [Source] keeps its offsets in the node's store, with the messages:
//
//	source.go          its settings, and a record as a message
//	source_reader.go   which broker is asked what, and what a failure pauses
//	source_topic.go    partitions and leaders, the first start, a topic made again
//	source_fetch.go    a fetch, and what its answer says of each partition
//	source_unpack.go   the committed records of Kafka's batches
//	source_checks.go   records that retention or a new leader removed
//	source_stall.go    which failures are a stall, and in what words
//	source_batch.go    what one commit takes
//	source_offsets.go  what is stored
//	source_group.go    the report to a consumer group
package kafka
