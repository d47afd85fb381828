package sandbox

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/rpc"
)

// inTurn runs a request about a copy, which may not exist, unless a later owner
// has been seen. A raised epoch is durable before it is answered.
func (h *Host) inTurn(ctx context.Context, req control.SandboxRequest, do func(*hostedCopy) error) error {
	h.interrupt(req.Claim, "") // a restore has the turn
	c, err := h.acquire(ctx, req.Volume)
	if err == nil {
		defer c.release()
		if err = c.fence(req.Epoch, req.Sandbox); err == nil {
			err = do(c)
			err = cmp.Or(c.saveEpoch(), err)
		}
	}
	return h.unlessStopping(err)
}

// unlessStopping explains a cancellation, which a caller hears of only if it was not its own.
func (h *Host) unlessStopping(err error) error {
	if errors.Is(err, context.Canceled) {
		return fault.Unavailable.Errorf("node %s is stopping", h.ID())
	}
	return err
}

// attach implements [control.Attach].
func (h *Host) attach(ctx context.Context, req control.AttachRequest) (attached control.Attached, err error) {
	if !id.Valid(string(req.Sandbox)) {
		return attached, fault.Invalid.Errorf("a sandbox must be named by an id")
	}
	err = h.inTurn(ctx, req.SandboxRequest, func(c *hostedCopy) error {
		defer c.claims.Add(1)
		if !c.exists() && (!req.Create || req.Rejoin || h.dir.Purged(c.id.ID)) {
			return fault.NotFound.Errorf("node %s does not have the files of session %s", h.ID(), c.id.Session)
		}
		t, err := newTerms(req.Spec)
		if err != nil {
			return fault.Invalid.Errorf("%v", err)
		}
		r, err := c.house(ctx, req, t.container)
		if err != nil {
			return err
		}
		if req.Spec.Usual {
			h.pool.follow(t.container)
		}
		attached.Env = t.env
		return c.connect(r, req.Sandbox, t)
	})
	if err != nil {
		return control.Attached{}, err
	}
	if err := h.launcher.main.Flush(); err != nil {
		return control.Attached{}, fault.Unavailable.Errorf("relay to the sandbox: %v", err)
	}
	return attached, nil
}

// connect puts r under the terms, and relays between it and sandbox. No command
// can run before the record is saved, so none runs in a container that the next
// start would take for a stray.
func (c *hostedCopy) connect(r *residence, sandbox protocol.SandboxID, t terms) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running != r {
		return fault.Unavailable.Errorf("the sandbox ended as it was attached, as %s", r.ending())
	}
	if c.record.Sandbox != sandbox {
		c.detachLocked(reasonMoved)
	}
	c.record.Sandbox, c.record.Limits = sandbox, t.limits
	c.meterLocked(r)
	err := c.route(r, t.network)
	if err == nil {
		err = c.saveLocked()
	}
	if err == nil {
		err = r.relay.Bind(sandbox)
	}
	if err != nil {
		c.detachLocked(reasonUnknown)
	}
	r.adopted = false
	return err
}

// route gives r a proxy for network. If it already has that, its connections stay open.
func (c *hostedCopy) route(r *residence, network Network) error {
	network.UpstreamProxy = c.host.upstreamProxy
	if reflect.DeepEqual(r.network, &network) {
		return nil
	}
	r.network = nil
	e, err := newEgress(network, &c.ledger, r.authority)
	if err != nil {
		return err
	}
	// Trusting it takes the runner time, so only a session whose proxy reads HTTPS gets it.
	if ca := e.proxy.CA(); ca != nil {
		if err := offerCA(c.host.dir.Folder(r.folder), ca); err != nil {
			return err
		}
	}
	if err := r.relay.Route(e.proxy); err != nil {
		return err
	}
	r.network = &network
	return nil
}

// poll implements [control.Poll].
func (h *Host) poll(ctx context.Context, req control.SandboxRequest) (polled control.Polled, err error) {
	err = h.inTurn(ctx, req, func(c *hostedCopy) error {
		polled = c.standing(req.Sandbox)
		polled.Egress = c.ledger.Drain()
		return nil
	})
	return polled, err
}

// stopCopy implements [control.Stop].
func (h *Host) stopCopy(ctx context.Context, claim control.Claim) (rpc.None, error) {
	h.interrupt(claim, reasonStopped)
	return rpc.None{}, h.inTurn(ctx, control.SandboxRequest{Claim: claim}, func(c *hostedCopy) error { return c.stop(reasonStopped) })
}

// purge implements [control.Purge].
func (h *Host) purge(ctx context.Context, claim control.Claim) (rpc.None, error) {
	h.interrupt(claim, reasonPurged)
	return rpc.None{}, h.inTurn(ctx, control.SandboxRequest{Claim: claim}, (*hostedCopy).purge)
}
