package sandbox

import (
	"cmp"
	"errors"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/quota"
)

const defaultDisk = 10 * size.GiB

// terms are a hosted session's spec, checked and with its defaults.
type terms struct {
	container control.Container
	network   Network
	limits    quota.Limits
	env       map[string]string
}

func newTerms(spec control.Spec) (terms, error) {
	container, err := containerFrom(spec.Container).resolve()
	if err != nil {
		return terms{}, err
	}
	if spec.Disk < 0 || spec.TenantDisk < 0 {
		return terms{}, errors.New("--disk and max_disk can't be negative")
	}
	t := terms{
		container: container.wire(),
		network:   Network{AllowHosts: spec.AllowHosts, MaxConnections: spec.MaxConnections, MaxBytes: spec.MaxBytes},
		limits:    quota.Limits{Disk: cmp.Or(spec.Disk, defaultDisk), Tenant: spec.TenantDisk},
	}
	for _, secret := range spec.Secrets {
		t.network.Secrets = append(t.network.Secrets, Secret(secret))
	}
	e, err := NewEgress(t.network)
	if err != nil {
		return terms{}, err
	}
	t.env, err = e.Env(spec.Env)
	return t, err
}

func containerFrom(c control.Container) Container {
	return Container{Image: c.Image, Runtime: c.Runtime, Memory: c.Memory, CPUs: c.CPUs, Pids: c.Pids}
}

func (c Container) wire() control.Container {
	return control.Container{Image: c.Image, Runtime: c.Runtime, Memory: c.Memory, CPUs: c.CPUs, Pids: c.Pids}
}
