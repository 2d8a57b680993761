package rabbittest

import (
	"fmt"
	"strconv"
)

// An Alarm makes the server block every connection that publishes.
type Alarm struct{ resource, setter, raised, cleared string }

const (
	memoryLimit = "{absolute, 4000000000}"
	diskLimit   = "1000000"
)

// The alarms. The server raises them itself, once its limit is out of reach.
var (
	Memory = Alarm{"memory", "vm_memory_monitor:set_vm_memory_high_watermark", "{absolute, 1}", memoryLimit}
	Disk   = Alarm{"disk", "rabbit_disk_monitor:set_disk_free_limit", "1000000000000000000", diskLimit}
)

// Raise returns once the alarm is in effect.
func (s *Server) Raise(a Alarm) error { return s.setLimit(a, a.raised, true) }

// Clear returns once the alarm is over.
func (s *Server) Clear(a Alarm) error { return s.setLimit(a, a.cleared, false) }

func (s *Server) setLimit(a Alarm, limit string, alarmed bool) error {
	return s.do(`%s(%s), (fun Wait() ->
		case lists:keymember({resource_limit, %s, node()}, 1, rabbit_alarm:get_alarms()) of
			%t -> ok;
			_ -> timer:sleep(5), Wait()
		end end)()`, a.setter, limit, a.resource, alarmed)
}

// Stop shuts the broker down in good order, as rabbitmqctl stop_app does: it closes its
// connections and its port, and keeps only what is durable. Erlang stays up, so
// [Server.Start] is much quicker than [Server.Restart].
func (s *Server) Stop() error { return s.do("ok = rabbit:stop()") }

// Start follows [Server.Stop], and returns once the broker takes connections.
func (s *Server) Start() error { return s.do("ok = rabbit:start()") }

// NewVirtualHost makes an empty virtual host that is open to [User], and returns its name.
func (s *Server) NewVirtualHost() (string, error) {
	name := s.newName("host")
	err := s.do(`ok = rabbit_vhost:add(<<%q>>, <<"test">>)`, name)
	if err != nil {
		return "", err
	}
	return name, s.permit(User, name, ".*", ".*", ".*")
}

func (s *Server) permit(user, virtualHost, configure, write, read string) error {
	return s.do(`ok = rabbit_auth_backend_internal:set_permissions(<<%q>>, <<%q>>, <<%q>>, <<%q>>, <<%q>>, <<"test">>)`,
		user, virtualHost, configure, write, read)
}

func (s *Server) newName(prefix string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names++
	return prefix + strconv.Itoa(s.names)
}

func (s *Server) do(format string, args ...any) error {
	_, err := s.Eval(fmt.Sprintf(format, args...))
	return err
}
