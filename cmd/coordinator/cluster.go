package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/berth/berth/cmd/coordinator/internal/uplink"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/sandbox/node"
)

const groupCluster = "Cluster:"

const (
	natsUserVariable     = "BERTH_NATS_USER"
	natsPasswordVariable = "BERTH_NATS_PASSWORD"
	natsTokenVariable    = "BERTH_NATS_TOKEN"
)

var natsVariables = []string{natsUserVariable, natsPasswordVariable, natsTokenVariable}

// natsFlags say how to reach a cluster.
type natsFlags struct{ config uplink.Config }

func (n *natsFlags) list() []cli.Flag {
	return []cli.Flag{
		listFlag(groupCluster, "nats", "join the cluster on the NATS servers at `URL[,URL...]`"),
		stringFlag(groupCluster, "nats-creds", "log in to NATS with the JWT and seed in `FILE`", &n.config.Creds),
		stringFlag(groupCluster, "nats-nkey", "log in to NATS with the NKey seed in `FILE`", &n.config.NKey),
		stringFlag(groupCluster, "nats-ca", "trust the PEM certificates in `FILE` to vouch for NATS", &n.config.CA),
		stringFlag(groupCluster, "nats-cert", "show NATS the PEM certificate in `FILE`", &n.config.Cert),
		stringFlag(groupCluster, "nats-key", "that certificate's key is in `FILE`", &n.config.Key),
	}
}

// joinCluster makes the cluster's NATS the bus. It connects to nothing yet.
func (s *service) joinCluster(c *cli.Context, flags natsFlags, dataDir local.DataDir) error {
	config := flags.config
	config.URLs = words(c, "nats")
	config.User, config.Password, config.Token = variable(natsUserVariable), variable(natsPasswordVariable), variable(natsTokenVariable)
	dialer, err := uplink.New(config, s.log)
	if err != nil {
		return err
	}
	s.dial, s.broken = dialer.Dial, dialer.Broken()
	return s.makeDir(dataDir, "cluster")
}

// parseSilence reads how long a member of the cluster may go unheard.
func parseSilence(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if least := 2 * control.BeatInterval; err == nil && d < least {
		err = fmt.Errorf("it must be %s or more, because heartbeats are %s apart", least, control.BeatInterval)
	}
	return d, err
}

// checkCluster refuses the flags that make sense only in a cluster, outside one.
func checkCluster(c *cli.Context) error {
	if c.IsSet("nats") {
		return nil
	}
	if c.Bool("no-node") {
		return errors.New("--no-node needs --nats: outside a cluster, the server's own node is the only one")
	}
	for _, name := range []string{"nats-creds", "nats-nkey", "nats-ca", "nats-cert", "nats-key"} {
		if c.IsSet(name) {
			return fmt.Errorf("--%s needs --nats", name)
		}
	}
	return nil
}

// drainNode has the coordinators move the node's sessions elsewhere, until ctx ends.
func drainNode(ctx context.Context, host *node.Node, log *slog.Logger) error {
	if err := host.Drain(ctx); err != nil {
		return exitError{exitFailed, fmt.Errorf("--drain-timeout has passed: %w", err)}
	}
	log.Info("drained", "node", host.ID())
	return nil
}
