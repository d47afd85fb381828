package api

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

const (
	idempotencyHeader = "Idempotency-Key"
	replayedHeader    = "Idempotent-Replayed"
	maxIdempotencyKey = 255

	// staleAfter is when a request that has not finished is taken for dead.
	staleAfter = 30 * time.Second

	// maxDetached bounds work that goes on after its client has left.
	maxDetached = 5 * time.Minute
)

// A retry says what a repeat of a POST does, when it has the same Idempotency-Key.
type retry int

const (
	// exclude replays the answer. Until there is one, it refuses.
	exclude retry = iota

	// resume replays the answer. Until there is one, it calls the handler with
	// the same request id, by which hosting takes it once.
	resume

	// askAgain always does that, and so stores no answer.
	askAgain
)

// once calls handle so that a request with an Idempotency-Key takes effect once.
// For one without, it does no I/O.
func (a *API) once(x *exchange, rt route, body []byte, handle func(context.Context)) error {
	ctx := x.request.Context()
	key := x.request.Header.Get(idempotencyHeader)
	if key == "" || x.request.Method != http.MethodPost {
		handle(ctx)
		return nil
	}
	if len(key) > maxIdempotencyKey {
		return fault.Invalid.Errorf("the %s is longer than %d bytes", idempotencyHeader, maxIdempotencyKey)
	}
	if x.subject.Session != "" {
		// A record is filed under its session, so that must be one.
		if _, err := a.cfg.Service.Get(ctx, x.subject); err != nil {
			return err
		}
	}
	seal, err := newSeal(x.key, key)
	if err != nil {
		return err
	}

	// From here on, a client that leaves must not leave the record half done.
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxDetached)
	defer cancel()
	name := recordName(x.owner(), key)
	mine := record{Fingerprint: seal.fingerprint(x.request.URL.Path, body), Request: id.New(), Started: time.Now()}
	found, err := a.claim(detached, x, rt, name, mine)
	if err != nil {
		return err
	}
	if found.Status != 0 {
		return seal.replay(x, found)
	}

	x.id = found.Request
	if rt.retry == exclude {
		ctx = detached
	}
	subject := x.subject
	handle(ctx)

	// The answer goes out even if it can't be stored: the work is done.
	detached, cancel = context.WithTimeout(context.WithoutCancel(ctx), staleAfter)
	defer cancel()
	if x.subject != subject {
		err = a.ledger.file(detached, name, x.subject)
	}
	if err = errors.Join(err, a.settle(detached, x, rt, name, seal)); err != nil {
		x.failure = errors.Join(x.failure, fmt.Errorf("record the answer: %w", err))
	}
	return nil
}

// claim returns the record to go by, which is mine if the key is new.
func (a *API) claim(ctx context.Context, x *exchange, rt route, name string, mine record) (record, error) {
	found, err := a.ledger.open(ctx, name, mine, x.subject)
	switch {
	case err != nil:
		return found, err
	case !hmac.Equal(found.Fingerprint, mine.Fingerprint):
		return found, newProblem(http.StatusUnprocessableEntity, "this "+idempotencyHeader+" was used for another request, or with another API key")
	case found.Request == mine.Request || found.Status != 0 || rt.retry != exclude:
		return found, nil
	}
	busy := newProblem(http.StatusConflict, "a request with this "+idempotencyHeader+" is still in progress").passing(codeInProgress, time.Second)
	entry, err := a.ledger.records.Update(ctx, name, func(r *record) error {
		if r.Status != 0 || time.Since(r.Started) < staleAfter {
			return busy
		}
		*r = mine
		return nil
	})
	if errors.Is(err, fault.NotFound) {
		err = busy
	}
	return entry.Value, err
}

// settle stores the answer that x holds, unless another try might get a better one.
func (a *API) settle(ctx context.Context, x *exchange, rt route, name string, seal seal) error {
	refused := x.status == http.StatusConflict || x.status == http.StatusTooManyRequests || x.status >= statusClientLeft
	switch {
	case refused && rt.retry == exclude:
		return a.ledger.records.Delete(ctx, name)
	case refused || rt.retry == askAgain:
		return nil // the request id stays, since some of the work may be done
	}
	_, err := a.ledger.records.Update(ctx, name, func(r *record) error {
		if r.Request == x.id && r.Status == 0 {
			r.Status, r.Type = x.status, x.Header().Get("Content-Type")
			r.Answer = seal.aead.Seal(nil, nil, x.held.Bytes(), r.Fingerprint)
		}
		return nil
	})
	if errors.Is(err, fault.NotFound) {
		return nil // it was purged meanwhile
	}
	return err
}

// A seal keeps a record from whoever reads the store, since an answer may hold
// an API key. It is made of two keys that the service does not keep.
type seal struct {
	aead cipher.AEAD
	mac  []byte
}

func newSeal(bearerKey, idempotencyKey string) (seal, error) {
	const keySize = 32
	keys, err := hkdf.Key(sha256.New, []byte(bearerKey), []byte(idempotencyKey), "berth idempotency", 2*keySize)
	if err != nil {
		return seal{}, err
	}
	block, err := aes.NewCipher(keys[:keySize])
	if err != nil {
		return seal{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return seal{aead: aead, mac: keys[keySize:]}, err
}

func (s seal) fingerprint(path string, body []byte) []byte {
	mac := hmac.New(sha256.New, s.mac)
	fmt.Fprintf(mac, "%q", path)
	mac.Write(body)
	return mac.Sum(nil)
}

func (s seal) replay(w http.ResponseWriter, r record) error {
	answer, err := s.aead.Open(nil, nil, r.Answer, r.Fingerprint)
	if err != nil {
		return fmt.Errorf("open a stored answer: %w", err)
	}
	if r.Type != "" {
		w.Header().Set("Content-Type", r.Type)
	}
	w.Header().Set(replayedHeader, "true")
	w.WriteHeader(r.Status)
	_, err = w.Write(answer)
	return err
}
