package rabbittest

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/edgepost/edgepost/internal/testkit/wait"
)

// interpreter runs in the node once it has booted. It evaluates each line of its input,
// which spares the boot of another Erlang machine that each rabbitmqctl costs, and it
// halts the node when the input ends.
const interpreter = `spawn(fun Next() ->
  case io:get_line("") of
    Line when is_list(Line) ->
      try
        {ok, Tokens, _} = erl_scan:string(Line),
        {ok, Expressions} = erl_parse:parse_exprs(Tokens),
        {value, Value, _} = erl_eval:exprs(Expressions, []),
        io:format("~n` + valueMark + `~0p~n", [Value])
      catch Class:Reason -> io:format("~n` + errorMark + `~0p~n", [{Class, Reason}])
      end,
      Next();
    _ -> halt()
  end
end)`

// The marks tell answers from whatever else the node prints.
const (
	valueMark = "rabbittest value "
	errorMark = "rabbittest error "
)

// bootPatience allows for a machine that runs other packages' tests meanwhile.
const bootPatience = 3 * time.Minute

// command runs a program that reads none of the system's or the user's RabbitMQ files.
func (s *Server) command(path string, args ...string) *exec.Cmd {
	in := func(name string) string { return filepath.Join(s.dir, name) }
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, attributes()
	cmd.Env = []string{
		"PATH=" + filepath.Dir(s.script) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + s.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + port(s.epmdAddress),
		"ERL_CRASH_DUMP_SECONDS=0",
		// These also reach the machine that the node starts in order to get an epmd.
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		// Without the script's own, which size tables for a million processes and pin schedulers to cores.
		"RABBITMQ_SERVER_ERL_ARGS=+P 65536",
		// With this the script becomes the node, and leaves it its input.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_NODENAME=rabbit@localhost",
		"RABBITMQ_DIST_PORT=" + port(s.distAddress),
		"RABBITMQ_CONFIG_FILE=" + in("rabbitmq.config"),
		"RABBITMQ_CONFIG_FILES=" + in("conf.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + in("advanced.config"),
		"RABBITMQ_CONF_ENV_FILE=" + in("rabbitmq-env.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + in("enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + in("data"),
		"RABBITMQ_LOG_BASE=" + in("log"),
	}
	return cmd
}

// startSweeper runs a shell that removes the server's files if the test's process ends
// without Close, as at a panic or a kill. Its input ends then, and the node a moment later.
func (s *Server) startSweeper() error {
	cmd := exec.Command("sh", "-c", `read -r nothing; sleep 1; rm -rf -- "$0"`, s.dir)
	cmd.SysProcAttr = survivorAttributes()
	_, err := cmd.StdinPipe() // cmd holds it open until Wait.
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		s.sweeper = cmd
	}
	return err
}

// startEPMD runs Erlang's port mapper as a child. Left to the node, it would be a daemon.
func (s *Server) startEPMD() error {
	path, err := exec.LookPath(filepath.Join(filepath.Dir(s.script), "epmd"))
	if err != nil {
		path = "epmd"
	}
	cmd := s.command(path)
	err = cmd.Start()
	if err != nil {
		return err
	}
	s.epmd = cmd
	for deadline := time.Now().Add(wait.Patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("tcp", s.epmdAddress); err == nil {
			return conn.Close()
		}
	}
	return errors.New("epmd does not listen on " + s.epmdAddress)
}

// Restart boots a server that has crashed, and returns once it takes connections.
func (s *Server) Restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.node != nil {
		return errors.New("RabbitMQ is running already")
	}
	cmd := s.command(s.script, "-noshell", "-eval", interpreter)
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	err = cmd.Start()
	if err != nil {
		return err
	}
	s.node, s.expressions, s.answers = cmd, in, bufio.NewReader(out)
	_, err = s.eval("true = rabbit:is_running()")
	return err
}

// Crash kills the server, as kill -9 does. First it has the server write out its tables
// of what is declared, which hold no message. RabbitMQ does that a moment late, and a
// quorum queue that is killed in that moment comes back empty, and does not answer.
func (s *Server) Crash() {
	_, _ = s.Eval("catch mnesia:sync_log(), [dets:sync(Table) || Table <- dets:all()]") // It may be down.
	s.killNode()
}

func (s *Server) killNode() {
	s.mu.Lock()
	defer s.mu.Unlock()
	kill(s.node)
	s.node = nil
}

func kill(cmd *exec.Cmd) {
	if cmd != nil {
		_ = cmd.Process.Kill() // It may have ended by itself.
		_ = cmd.Wait()
	}
}

// Eval evaluates Erlang expressions in the node, as rabbitmqctl eval does, and returns the
// value of the last as text. They have commas between them, and no full stop.
func (s *Server) Eval(expressions string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.node == nil {
		return "", errors.New("RabbitMQ is down")
	}
	return s.eval(expressions)
}

func (s *Server) eval(expressions string) (string, error) {
	process := s.node.Process
	stuck := time.AfterFunc(bootPatience, func() { _ = process.Kill() })
	defer stuck.Stop()
	// If the node has ended, what it said is the better error.
	_, _ = fmt.Fprintln(s.expressions, strings.ReplaceAll(expressions, "\n", " ")+".")
	var said strings.Builder
	for {
		line, err := s.answers.ReadString('\n')
		if value, ok := strings.CutPrefix(line, valueMark); ok {
			return strings.TrimSpace(value), nil
		}
		if reason, ok := strings.CutPrefix(line, errorMark); ok {
			return "", fmt.Errorf("%s: %s", expressions, reason)
		}
		said.WriteString(line)
		if err != nil {
			return "", fmt.Errorf("RabbitMQ ended before it answered %s:\n%s", expressions, &said)
		}
	}
}
