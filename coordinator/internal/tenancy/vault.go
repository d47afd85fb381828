package tenancy

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/berth/berth/internal/fault"
)

// sealed is a random nonce, and a value under AES-256-GCM.
type sealed []byte

// A place is where a sealed value belongs. It opens nowhere else.
type place struct {
	tenant, name, host string // no name and no host for a provider key
}

func (p place) bytes() []byte {
	return []byte(strings.Join([]string{p.tenant, p.name, p.host}, "\x00"))
}

func (p place) String() string {
	if p.name == "" {
		return "the provider key"
	}
	return "the secret " + p.name
}

// A vault seals values. The zero value has no key, and refuses.
type vault struct{ aead cipher.AEAD }

func newVault(secretKey string) (v vault, err error) {
	if secretKey == "" {
		return v, nil
	}
	key, err := hkdf.Key(sha256.New, []byte(secretKey), nil, "berth tenant secrets 1", 32)
	if err != nil {
		return v, fmt.Errorf("derive a key from BERTH_SECRET_KEY: %w", err)
	}
	block, err := aes.NewCipher(key)
	if err == nil {
		v.aead, err = cipher.NewGCMWithRandomNonce(block)
	}
	return v, err
}

func (v vault) seal(p place, value string) (sealed, error) {
	if v.aead == nil {
		return nil, fault.Conflict.Errorf("%s can't be stored, because the server has no BERTH_SECRET_KEY to encrypt it with", p)
	}
	return v.aead.Seal(nil, nil, []byte(value), p.bytes()), nil
}

func (v vault) open(p place, s sealed) (string, error) {
	if v.aead == nil {
		return "", fault.Conflict.Errorf("%s can't be read, because the server has no BERTH_SECRET_KEY: start it with the one that it had", p)
	}
	value, err := v.aead.Open(nil, nil, s, p.bytes())
	if err != nil {
		return "", fault.Conflict.Errorf("%s was stored under another BERTH_SECRET_KEY: start the server with that one, or delete it and store it again", p)
	}
	return string(value), nil
}
