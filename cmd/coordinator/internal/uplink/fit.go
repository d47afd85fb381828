package uplink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/size"
)

const (
	// The store needs messages that expire one by one, which came with 2.11.
	oldestMajor, oldestMinor = 2, 11

	minPayload = size.MiB // which is NATS's default
)

// awaitFit checks that Berth can run on the server, and waits until JetStream has a leader.
func awaitFit(ctx context.Context, conn *nats.Conn, waiting func(error)) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	for {
		brief, cancel := context.WithTimeout(ctx, dialTimeout)
		_, err := js.AccountInfo(brief)
		cancel()
		// A server without JetStream may lead to others that have it.
		enabled, _ := conn.ConnectedServerJetStream()
		switch version := conn.ConnectedServerVersion(); {
		case version == "":
			err = nats.ErrDisconnected
		case tooOld(version):
			return fmt.Errorf("it has version %s, and Berth needs %d.%d or later", version, oldestMajor, oldestMinor)
		case conn.MaxPayload() < minPayload:
			return fmt.Errorf("its max_payload is %s, and Berth needs %s or more", size.Format(conn.MaxPayload()), size.Format(minPayload))
		case errors.Is(err, jetstream.ErrJetStreamNotEnabled) && !enabled:
			return errors.New("JetStream is off: start nats-server with -js, or give its configuration a jetstream block")
		case errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
			return errors.New("JetStream is off for this user's account: give the account `jetstream: enabled`")
		case err == nil:
			return nil
		}
		if ctx.Err() == nil {
			waiting(fmt.Errorf("JetStream is not ready: %w", err))
		}
		select {
		case <-time.After(retryWait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tooOld gives a version that it can't read the benefit of the doubt.
func tooOld(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major < oldestMajor || major == oldestMajor && minor < oldestMinor)
}
