package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/creack/pty"

	"github.com/berth/berth/internal/testbed"
)

// A tabSetUp is how to start a shell, and load the completion into it.
type tabSetUp struct {
	command []string
	setUp   string
}

// tabSetUps gains zsh and fish with the build tag "shells".
var tabSetUps = []tabSetUp{{[]string{"bash", "--norc"}, "source <(coordinator completion bash --)"}}

// A tabShell is an interactive shell in which `coordinator` prints its arguments,
// unless it is asked about completion.
type tabShell struct {
	t        *testing.T
	terminal *os.File

	mu     sync.Mutex
	screen []byte
}

func tabOpen(u *cliUser, command ...string) *tabShell {
	t := u.t
	shim, err := filepath.Abs("testdata/completion")
	cliMust(t, err)
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	u.env = append(slices.Clone(u.env), "PATH="+shim+":"+os.Getenv("PATH"), "COORDINATOR="+testbed.Coordinator(t),
		"HOME="+t.TempDir(), "XDG_CONFIG_HOME="+t.TempDir(), "INPUTRC=/dev/null", "TERM=dumb", "LC_ALL=C.UTF-8")
	cmd.Dir, cmd.Env = u.dir, u.env
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 50, Cols: 200})
	cliMust(t, err)
	s := &tabShell{t: t, terminal: terminal}
	var reader sync.WaitGroup
	reader.Go(func() { _, _ = terminal.WriteTo(s) }) // It ends with the shell.
	t.Cleanup(func() {
		_ = cmd.Wait() // The test's end has killed it.
		cliMust(t, terminal.Close())
		reader.Wait()
	})
	return s
}

func (s *tabShell) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.screen = append(s.screen, p...)
	return len(p), nil
}

// enter types a line, and returns the arguments that `coordinator` got.
func (s *tabShell) enter(line string) (args string) {
	_, err := s.terminal.WriteString(line + "\n")
	cliMust(s.t, err)
	testbed.Eventually(s.t, "the shell has run "+line, func() (done bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		_, rest, _ := strings.Cut(ansi.Strip(string(s.screen)), "<<")
		args, _, done = strings.Cut(rest, "|>>")
		if done {
			s.screen = nil
		}
		return done
	})
	return args
}

func TestCompletion(t *testing.T) {
	tests := []struct{ typed, want string }{
		{"ex\t", "exec"},
		{"help sess\t", "help|sessions"},
		{"--vers\t", "--version"},
		{"tenants keys rev\t", "tenants|keys|revoke"},
		{"-C run ex\t", "-C|run|exec"},
		{"run fix --max-tu\t", "run|fix|--max-turns"},
		{"run --provider cop\t", "run|--provider|copilot"},
		{"run --provider=cop\t", "run|--provider=copilot"},
		{"run --deny webS\t", "run|--deny|webSearch"},
		{"serve --listen=a:1 --log-format j\t", "serve|--listen=a:1|--log-format|json"},
		{"completion z\t", "completion|zsh"},
		{"exec scr\t", "exec|script one.js"},
		{"exec script\\ o\t", "exec|script one.js"},
		{"exec --text a=scr\t", "exec|--text|a=script one.js"},
		{"tenants agents set acme a.md scr\t", "tenants|agents|set|acme|a.md|script one.js"},
		{"run -C s\tx", "run|-C|src/x"},
		{"run --dir=s\tx", "run|--dir=src/x"},
		{"run --model scr\t", "run|--model|scr"},
		{"run -- --max-tu\t", "run|--|--max-tu"},
		{"run '$(touch x)' -- fix scr\t", "run|$(touch x)|--|fix|scr"},
	}
	for _, shell := range tabSetUps {
		t.Run(shell.command[0], func(t *testing.T) {
			u := cliNewUser(t, map[string]string{"script one.js": "", "src/a": ""})
			model := u.model()
			s := tabOpen(u, shell.command...)
			s.enter(shell.setUp + "; coordinator ready")
			for _, tt := range tests {
				if got := s.enter("coordinator " + tt.typed); got != tt.want {
					t.Errorf("%q became %q, want %q", tt.typed, got, tt.want)
				}
			}
			files, err := os.ReadDir(u.dir)
			cliMust(t, err)
			if _, err := os.Stat(u.data); err == nil || len(files) != 2 || len(model.Requests()) > 0 {
				t.Errorf("Tab had an effect: data directory %v, files %v, %d calls of the model", err, files, len(model.Requests()))
			}
		})
	}
}

func TestCompletionNeedsAShell(t *testing.T) {
	for _, line := range []string{"completion", "completion csh", "completion bash zsh"} {
		cliNewUser(t, nil).refused(strings.Fields(line), "bash, zsh or fish")
	}
}
