package deflated

// The presets are the usual text of each direction, so that even the first
// words of a connection are short. They are frozen with [Protocol]: text that
// has drifted from them still works, and only costs more.

const presetUp = `CONNECT {"verbose":false,"pedantic":false,"user":"","pass":"","tls_required":true,"name":"edgepost ","lang":"go",` +
	`"version":"1.56.0","protocol":1,"echo":true,"headers":true,"no_responders":true}` + "\r\nPING\r\nPONG\r\nUNSUB " +
	"\r\nEdgepost-Event: \r\nEdgepost-Key: \r\nEdgepost-Version: \r\nEdgepost-From: \r\nEdgepost-TTL: \r\nEdgepost-Dropped: " +
	"\r\nEdgepost-Receipt: \r\nContent-Type: application/json\r\nHPUB pack.\r\nPUB _edgepost.pack." +
	`{"subjects_filter":"pack."}` + "\r\nPUB $JS.API.STREAM.INFO.PACKS _INBOX_ 0\r\n\r\nPUB $JS.API.DIRECT.GET.PACKS_DONE." +
	"\r\nPUB $JS.API.CONSUMER.DELETE.DOWN.~n0 _INBOX_\r\nPUB $JS.API.CONSUMER.CREATE.DOWN.~a0.down.all.> _INBOX_\r\n" +
	`{"stream_name":"DOWN","config":{"name":"~a0","filter_subject":"down.all.\u003e","deliver_policy":"by_start_sequence",` +
	`"opt_start_seq":1,"ack_policy":"none","inactive_threshold":120000000000,"num_replicas":1,"mem_storage":true}}` +
	"\r\nPUB $JS.API.CONSUMER.MSG.NEXT.DOWN.~n0 _INBOX_.1 83\r\n" +
	`{"batch":2048,"max_bytes":65536,"expires":45000000000,"idle_heartbeat":22500000000}` +
	"\r\nSUB _INBOX_.>  1\r\nSUB _edgepost.down.  2\r\nSUB _edgepost.down.all  3\r\nPUB _edgepost.up. 140\r\n" +
	`{"version":"devel","pending":0,"oldest_seconds":0,"bytes":0,"quota":1000000000,"dead":0,"dropped":0,"missing":0,"run":"","next":300}` +
	"\r\nPING\r\nPUB $JS.API.STREAM.INFO.DOWN _INBOX_.2 0\r\n\r\nPUB $JS.API.STREAM.INFO.UP _INBOX_.1 0\r\n\r\nPUB $JS.API.DIRECT.GET.UP.up..> _INBOX_" +
	".fail.1.0.$FI .fail.2.1.$FI \r\nHPUB up. _INBOX_\r\nNATS/1.0\r\nEdgepost-Time: 2027-01-01T00:00:00.000Z\r\nNats-Msg-Id: ep.\r\n\r\n" +
	`{"id":"","name":"","status":"","value":,"timestamp":"","time":"20`

const presetDown = "-ERR 'Permissions Violation for Publish to \"\r\n-ERR 'Authorization Violation'\r\nPING\r\nPONG\r\n" +
	`INFO {"server_id":"","server_name":"hub","version":"2.15.3","proto":1,"go":"go1.26.8","host":"0.0.0.0","port":4222,` +
	`"headers":true,"auth_required":true,"max_payload":1048576,"jetstream":true,"client_id":,"connect_info":true,` +
	`"remote_account":"$G","api_lvl":5} ` + "\r\n" +
	"\r\nEdgepost-Event: \r\nEdgepost-Key: \r\nEdgepost-Version: \r\nEdgepost-TTL: \r\nContent-Type: application/json\r\nMSG _edgepost.down.all " +
	`{"type":"io.nats.jetstream.api.v1.consumer_delete_response","success":true}` + "\r\n" +
	`","error":{"code":404,"err_code":10014,"description":"consumer not found"}}` + "\r\n" +
	`{"type":"io.nats.jetstream.api.v1.consumer_create_response","stream_name":"DOWN","name":"~a0","created":"2027-01-01T",` +
	`"config":{"name":"~n0","deliver_policy":"by_start_sequence","opt_start_seq":1,"ack_policy":"none","max_deliver":-1,` +
	`"filter_subject":"down.all.\u003e","replay_policy":"instant","max_waiting":512,"inactive_threshold":120000000000,` +
	`"num_replicas":1,"mem_storage":true,"metadata":{"_nats.level":"5","_nats.req.level":"0","_nats.ver":"2.15.3"}},` +
	`"delivered":{"consumer_seq":0,"stream_seq":0},"ack_floor":{"consumer_seq":0,"stream_seq":0},"num_ack_pending":0,` +
	`"num_redelivered":0,"num_waiting":0,"num_pending":0,"ts":"20` +
	`"config":{"name":"PACKS","subjects":["pack.*"],"retention":"workqueue",` +
	`"config":{"name":"DOWN","subjects":["down.\u003e"],"retention":"limits",` + "\r\n" +
	`{"type":"io.nats.jetstream.api.v1.stream_info_response","total":0,"offset":0,"limit":0,"config":{"name":"UP",` +
	`"subjects":["up.\u003e"],"retention":"limits","max_consumers":1000000,"max_msgs":-1,"max_bytes":4294967296,` +
	`"max_age":2592000000000000,"max_msgs_per_subject":-1,"max_msg_size":-1,"discard":"new","storage":"file","num_replicas":1,` +
	`"duplicate_window":120000000000,"compression":"none","allow_direct":true,"mirror_direct":false,"sealed":false,` +
	`"deny_delete":false,"deny_purge":false,"allow_rollup_hdrs":false,"consumer_limits":{},"allow_msg_ttl":false,` +
	`"allow_batched":true,"metadata":{"_nats.level":"5","_nats.req.level":"4","_nats.ver":"2.15.3"}},"created":"20` +
	`Z","state":{"messages":0,"bytes":0,"first_seq":0,"first_ts":"0001-01-01T00:00:00Z","last_seq":0,"last_ts":"0001-01-01T00:00:00Z",` +
	`"consumer_count":2},"first_seq":1,"first_ts":"20Z","num_subjects":1,"consumer_count":0},"cluster":{"leader":"hub"},"ts":"20` +
	"Z\"}\r\nNATS/1.0 404 Message Not Found\r\n\r\n\r\nNATS/1.0 404 No Messages\r\n\r\n\r\nNATS/1.0 409 Message Size Exceeds MaxBytes" +
	"\r\nNATS/1.0 408 Request Timeout\r\nNats-Pending-Messages: 2048\r\nNats-Pending-Bytes: 65536\r\n\r\n\r\n" +
	"\r\nNATS/1.0 100 Idle Heartbeat\r\nNats-Last-Consumer: 0\r\nNats-Last-Stream: 0\r\n\r\n\r\nHMSG down. $JS.ACK.DOWN." +
	"\r\nEdgepost-From: hub\r\nEdgepost-Receipt: \r\nHMSG _INBOX_\r\nNATS/1.0\r\nEdgepost-Time: 2027-01-01T00:00:00.000Z\r\nNats-Msg-Id: ep." +
	"\r\nNats-Stream: UP\r\nNats-Subject: up.\r\nNats-Sequence: \r\nNats-Time-Stamp: 20Z\r\n\r\n" +
	".fail.1.0.$FI \r\n" + `{"type":"ack","seq":0,"msgs":,"batch":"","count":,"duplicate": true}` + "\r\nMSG _INBOX_\r\n" + `{"stream":"UP","seq":`
