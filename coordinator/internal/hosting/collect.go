package hosting

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/berth/berth/internal/fault"
)

const (
	// supersededWait gathers the chunks that several snapshots have replaced.
	supersededWait = 5 * time.Minute

	// collectInterval catches what a coordinator that died had meant to collect.
	collectInterval = 6 * time.Hour
)

// litter has a tenant's unused chunks collected within wait.
func (s *Service) litter(tenant string, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if due, ok := s.littered[tenant]; !ok || time.Until(due) > wait {
		s.littered[tenant] = time.Now().Add(wait)
	}
}

func (s *Service) collectionDue(tenant string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.littered[tenant]; !ok {
		s.littered[tenant] = time.Now().Add(supersededWait + rand.N(collectInterval))
	}
	return !time.Now().Before(s.littered[tenant])
}

// collect frees the chunks that none of a tenant's snapshots uses.
func (s *Service) collect(ctx context.Context, tenant string) error {
	s.mu.Lock()
	delete(s.littered, tenant)
	s.mu.Unlock()
	err := s.snapshots.Collect(ctx, tenant, func(ctx context.Context, session string) (bool, error) {
		_, err := s.peek(ctx, Ref{tenant, session})
		return !errors.Is(err, fault.NotFound), ignore(err, fault.NotFound)
	})
	if err != nil {
		s.litter(tenant, supersededWait)
	}
	return err
}
