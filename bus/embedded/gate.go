package embedded

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/snapwire"
)

// maxSubscriptions bounds a connection to the gate. A runner needs two.
const maxSubscriptions = 8

// A Gate is the NATS server that sandboxes connect to. It has no JetStream, no
// system account and no tie to any other server, and it carries no headers.
// A sandbox may publish on its Up subject, subscribe to its Down subject and to
// its node's orders, and do nothing else.
type Gate struct {
	srv    *server.Server
	passes passes
}

// OpenGate starts a gate.
func OpenGate() (*Gate, error) {
	g := &Gate{passes: passes{byToken: map[string]*server.Permissions{}}}
	var err error
	g.srv, err = start(&server.Options{
		CustomClientAuthentication: &g.passes,
		NoSystemAccount:            true,
		NoHeaderSupport:            true,
		MaxSubs:                    maxSubscriptions,
	})
	return g, err
}

// Connect returns the node's end for one sandbox, which the caller closes.
// With a connection each, a sandbox that reads slowly holds up no other.
func (g *Gate) Connect(id protocol.SandboxID) (*nats.Conn, error) {
	token := g.passes.issue(inbound(id), []string{id.Up()})
	defer g.passes.revoke(token)
	return connect(g.srv, nats.Token(token), nats.NoReconnect())
}

// Serve treats conn as the sandbox id until either side hangs up, and closes
// it. The socket is the identity: what the client says about itself is replaced
// by a token that it never sees. Nothing passes unless admit accepts the token
// that the client brought, which may be empty.
func (g *Gate) Serve(id protocol.SandboxID, conn net.Conn, admit func(token string) bool) {
	token := g.passes.issue([]string{id.Up()}, inbound(id))
	defer g.passes.revoke(token)
	bridge(g.srv, conn, &introduced{
		client:  bufio.NewReader(conn),
		admit:   admit,
		connect: fmt.Appendf(nil, "CONNECT {\"verbose\":false,\"protocol\":1,\"auth_token\":%q}\r\n", token),
	})
}

// inbound returns the subjects on which a sandbox receives.
func inbound(id protocol.SandboxID) []string {
	return []string{id.Down(), snapwire.Subject(string(id))}
}

// Close stops the server, which ends every Serve. It may be called twice.
func (g *Gate) Close() { stop(g.srv) }

// introduced reads what a client sends, with connect in place of its first line.
type introduced struct {
	client  *bufio.Reader
	admit   func(token string) bool
	connect []byte
	rest    io.Reader
}

func (r *introduced) Read(p []byte) (int, error) {
	if r.rest == nil {
		line, err := r.client.ReadSlice('\n')
		if err != nil {
			return 0, err
		}
		var claimed struct {
			Token string `json:"auth_token"`
		}
		if json.Unmarshal(bytes.TrimPrefix(line, []byte("CONNECT")), &claimed) != nil || !r.admit(claimed.Token) {
			return 0, io.EOF
		}
		r.rest = io.MultiReader(bytes.NewReader(r.connect), r.client)
	}
	return r.rest.Read(p)
}

// passes holds what each token may do.
type passes struct {
	mu      sync.Mutex
	byToken map[string]*server.Permissions
}

func (p *passes) issue(publish, subscribe []string) (token string) {
	token = rand.Text()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.byToken[token] = &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: publish},
		Subscribe: &server.SubjectPermission{Allow: subscribe},
	}
	return token
}

func (p *passes) revoke(token string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byToken, token)
}

// Check implements [server.Authentication].
func (p *passes) Check(client server.ClientAuthentication) bool {
	p.mu.Lock()
	permissions := p.byToken[client.GetOpts().Token]
	p.mu.Unlock()
	if permissions == nil {
		return false
	}
	client.RegisterUser(&server.User{Permissions: permissions})
	return true
}
