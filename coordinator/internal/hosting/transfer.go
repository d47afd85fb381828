package hosting

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/berth/berth/coordinator/internal/owner"
	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
)

const abortTimeout = 2 * time.Second

// A transferStep is a step, and the path that its operation writes, if any.
type transferStep struct {
	protocol.Transfer
	Upload string `json:"upload,omitempty"`
}

var transferOp = owner.NewOperation("transfer", (*worker).step)

func (w *worker) step(ctx context.Context, step transferStep) (protocol.Transferred, error) {
	return w.volume.Step(ctx, step.Transfer, step.Upload)
}

// Download reads a file, an artifact, the archive or the diff out of a sandbox.
func (s *Service) Download(
	ctx context.Context, ref session.Ref, op protocol.TransferOp, path string,
) (io.ReadCloser, error) {
	if _, err := s.records.Visible(ctx, ref); err != nil {
		return nil, err
	}
	// An archive has headers, and a diff has both sides, on top of the files' bytes.
	limit := 2 * s.config.Sandbox.Disk
	t := s.newTransfer(ctx, ref, op, path, limit)
	for len(t.output) == 0 && !t.done {
		if err := t.advance(nil, true); err != nil {
			return nil, errors.Join(err, t.Close())
		}
	}
	return t, nil
}

// Upload writes a file or an archive into a sandbox, or marks the base of its diff.
func (s *Service) Upload(
	ctx context.Context, ref session.Ref, op protocol.TransferOp, path string, body io.Reader,
) error {
	if _, err := s.records.Visible(ctx, ref); err != nil {
		return err
	}
	tenant, err := s.activeTenant(ctx, ref.Tenant)
	if err != nil {
		return err
	}
	if err := s.quotas.checkDisk(tenant); err != nil {
		return err
	}
	limit := min(s.config.MaxUpload, s.config.Sandbox.Disk)
	if tenant.MaxDisk > 0 {
		limit = min(limit, tenant.MaxDisk)
	}

	t := s.newTransfer(ctx, ref, op, path, limit)
	defer t.Close()
	var chunk bytes.Buffer
	for end := false; !t.done; {
		chunk.Reset()
		if !end {
			_, err := io.CopyN(&chunk, body, bound.TransferChunk)
			end = errors.Is(err, io.EOF)
			if err != nil && !end {
				return fmt.Errorf("read the request: %w", err)
			}
		}
		if err := t.advance(chunk.Bytes(), end); err != nil {
			return err
		}
	}
	return nil
}

// A transfer takes an operation through its steps, each of which goes to
// whichever coordinator owns the session then. Reading it gives the output.
type transfer struct {
	do        func(context.Context, protocol.Transfer) (protocol.Transferred, error)
	ctx       context.Context
	next      protocol.Transfer
	remaining int64 // the bytes of output that are still allowed

	output []byte
	done   bool
}

func (s *Service) newTransfer(
	ctx context.Context, ref session.Ref, op protocol.TransferOp, path string, limit int64,
) *transfer {
	upload := map[protocol.TransferOp]string{protocol.PutFile: path, protocol.PutArchive: "."}[op]
	return &transfer{
		do: func(ctx context.Context, step protocol.Transfer) (protocol.Transferred, error) {
			return transferOp.Do(ctx, s.owned, ref, transferStep{step, upload})
		},
		ctx: ctx, next: protocol.Transfer{ID: id.New(), Op: op, Path: path, Limit: limit}, remaining: limit,
	}
}

func (t *transfer) advance(input []byte, end bool) error {
	step := t.next
	step.Data, step.End = input, end
	answer, err := t.do(t.ctx, step)
	if err != nil {
		return err
	}
	t.next = protocol.Transfer{ID: step.ID, Step: step.Step + 1}
	t.output, t.done = answer.Data, answer.Done
	// Even an empty step counts as some output, so that a sandbox can't go on for ever.
	t.remaining -= int64(max(len(answer.Data), 4*size.KiB))
	if t.remaining < 0 && !t.done && end {
		return fault.TooLarge.Errorf("the sandbox's answer is longer than its files can be (--disk)")
	}
	if answer.Failure != "" {
		return fault.Kind(answer.Failure).Errorf("%s", answer.Error)
	}
	return nil
}

func (t *transfer) Read(p []byte) (int, error) {
	for len(t.output) == 0 {
		if t.done {
			return 0, io.EOF
		} else if err := t.advance(nil, true); err != nil {
			return 0, err
		}
	}
	n := copy(p, t.output)
	t.output = t.output[n:]
	return n, nil
}

// Close gives up an unfinished operation.
func (t *transfer) Close() error {
	if !t.done {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), abortTimeout)
		defer cancel()
		_, _ = t.do(ctx, protocol.Transfer{ID: t.next.ID, Step: max(t.next.Step, 1), Abort: true}) // if this fails, it times out
	}
	return nil
}
