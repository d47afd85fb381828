package cluster

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"text/template"
	"time"
)

const natsScheme = "nats://"

var (
	//go:embed nats.conf
	natsConfText string
	natsConf     = template.Must(template.New("nats.conf").Parse(natsConfText))

	monitorClient = &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
)

// natsProgram builds the server that go.mod names as a tool, and returns its path.
var natsProgram = sync.OnceValues(func() (string, error) {
	var said bytes.Buffer
	cmd := exec.Command("go", "tool", "-n", "nats-server")
	cmd.Stderr = &said
	path, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("build nats-server: %w\n%s", err, &said)
	}
	return strings.TrimSpace(string(path)), nil
})

// natsSettings fill in nats.conf.
type natsSettings struct {
	Name, Dir                         string
	Listen, Monitor, Cluster, Nowhere string
	Routes                            []string
}

func (c *Cluster) startServers(ctx context.Context, n int) error {
	program, err := natsProgram()
	if err != nil {
		return err
	}
	settings := make([]natsSettings, n)
	for i := range settings {
		p, s := c.newProcess("nats", i, program), &settings[i]
		for _, address := range []*string{&s.Listen, &s.Monitor, &s.Cluster, &s.Nowhere} {
			if *address, err = c.network.reserve(); err != nil {
				return err
			}
		}
		s.Name, s.Dir, p.URL, p.monitor = p.Name, p.DataDir, natsScheme+s.Listen, s.Monitor
		p.started = func(ctx context.Context, _ []Record) bool { return p.Healthy(ctx) }
		c.Servers = append(c.Servers, p)
	}
	for i, p := range c.Servers {
		for j, peer := range c.Servers {
			if i == j {
				continue
			}
			route, err := c.link(p, peer, settings[j].Cluster)
			if err != nil {
				return err
			}
			settings[i].Routes = append(settings[i].Routes, route)
		}
		var conf bytes.Buffer
		if err := natsConf.Execute(&conf, settings[i]); err != nil {
			return err
		}
		path := p.DataDir + ".conf"
		if err := os.WriteFile(path, conf.Bytes(), 0o600); err != nil {
			return err
		}
		p.args = []string{"--config", path}
	}
	return startAll(ctx, c.Servers)
}

// Healthy reports whether a NATS server has a leader, and is up to date in every stream.
func (p *Process) Healthy(ctx context.Context) bool {
	var health struct{ Status string }
	return p.Monitor(ctx, "/healthz", &health) == nil && health.Status == "ok"
}

// Monitor decodes a page of a NATS server's monitoring, such as /varz.
func (p *Process) Monitor(ctx context.Context, path string, into any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.monitor+path, nil)
	if err != nil {
		return err
	}
	resp, err := monitorClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return json.NewDecoder(resp.Body).Decode(into)
}
