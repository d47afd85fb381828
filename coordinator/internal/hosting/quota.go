package hosting

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

const (
	// maxQueued bounds the tasks of a tenant that has no quota on them.
	maxQueued = 1000

	// quotaWait is a guess, since it is up to the tenant when a quota frees up.
	quotaWait = 10 * time.Second

	recountsAtOnce = 32
)

// holdings is what a tenant has at one moment.
type holdings struct {
	sessions, tasks, running int

	// stored is the bytes that only JetStream has: logs, and the snapshots of
	// sessions that are on no node.
	stored int64
}

func (s *Service) holdings(tenant string) (h holdings) {
	for _, entry := range s.recordsOf(tenant) {
		r := &entry.Value
		if r.Deleting {
			continue
		}
		if h.sessions++; r.busy() {
			h.tasks++
		}
		if r.Running {
			h.running++
		}
		if h.stored += r.LogSize; r.Node == "" {
			h.stored += r.Snapshot.Size
		}
	}
	return h
}

func (s *Service) diskUsed(tenant string) int64 {
	bytes := s.holdings(tenant).stored
	for _, node := range s.roster.Nodes() {
		bytes += node.Disk[tenant]
	}
	return bytes
}

// lockQuotas keeps this coordinator from giving a tenant's last place out twice.
func (s *Service) lockQuotas(tenant tenancy.Tenant) (unlock func()) {
	if tenant.MaxSessions == 0 && tenant.MaxTasks == 0 {
		return func() {}
	}
	s.mu.Lock()
	lock := s.quotas[tenant.ID]
	if lock == nil {
		lock = new(sync.Mutex)
		s.quotas[tenant.ID] = lock
	}
	s.mu.Unlock()
	lock.Lock()
	return lock.Unlock
}

func (s *Service) checkSessions(tenant tenancy.Tenant) error {
	if limit := tenant.MaxSessions; limit > 0 && s.holdings(tenant.ID).sessions >= limit {
		return fault.Exhausted.Errorf("the tenant has its limit of %d sessions (max_sessions): delete one", limit).After(quotaWait)
	}
	return nil
}

func (s *Service) checkTasks(tenant tenancy.Tenant, ref Ref) error {
	if tasks := s.holdings(tenant.ID).tasks; tenant.MaxTasks == 0 && tasks >= maxQueued {
		return fault.Exhausted.Errorf("the service is busy, and the tenant has %d tasks queued or running", tasks).After(quotaWait)
	}
	return cmp.Or(s.checkWork(tenant, ref), s.config.Tenants.CheckTokens(tenant))
}

// checkWork counts the tenant's tasks, and its other sessions that run a script here.
func (s *Service) checkWork(tenant tenancy.Tenant, ref Ref) error {
	if tenant.MaxTasks == 0 {
		return nil
	}
	n := s.holdings(tenant.ID).tasks
	for _, h := range s.owned() {
		if h.ref.Tenant == tenant.ID && h.ref != ref && h.scripting() {
			n++
		}
	}
	if n >= tenant.MaxTasks {
		return fault.Exhausted.Errorf("the tenant has its limit of %d tasks or scripts at once (max_tasks)", tenant.MaxTasks).After(quotaWait)
	}
	return nil
}

// recountWork reads the records of the tenant's tasks again if checkWork would
// refuse, since the client may have seen an end that they don't yet show. It can
// take seconds, so the caller must not hold the lock on the quotas.
func (s *Service) recountWork(ctx context.Context, tenant tenancy.Tenant, ref Ref) {
	if s.checkWork(tenant, ref) == nil {
		return
	}
	var reads errgroup.Group
	reads.SetLimit(recountsAtOnce)
	for _, entry := range s.recordsOf(tenant.ID) {
		if entry.Value.busy() {
			reads.Go(func() error {
				_, err := s.readSettled(ctx, refOf(entry.Key))
				return err
			})
		}
	}
	_ = reads.Wait() // a failure leaves its task counted
}

// checkGrowth refuses scripts and turns, which add to the log and may add files.
// Up to twice its quota a tenant may still run them, so as to delete files.
func (s *Service) checkGrowth(tenant tenancy.Tenant, r *record) error {
	switch {
	case r.LogSize >= s.config.MaxLog:
		return fault.Conflict.Errorf("the session's log has reached %s (--max-log): go on in a new session", size.Format(s.config.MaxLog))
	case tenant.MaxDisk > 0 && s.diskUsed(tenant.ID)/2 >= tenant.MaxDisk:
		return fault.Exhausted.Errorf("the tenant's files and logs are over twice %s (max_disk): delete a session", size.Format(tenant.MaxDisk)).After(quotaWait)
	}
	return nil
}

func (s *Service) checkDisk(tenant tenancy.Tenant) error {
	if limit := tenant.MaxDisk; limit > 0 && s.diskUsed(tenant.ID) >= limit {
		return fault.Exhausted.Errorf("the tenant's files and logs have reached %s (max_disk): delete some, or a session", size.Format(limit)).After(quotaWait)
	}
	return nil
}

// Usage reports what a tenant holds, and what it used between two days.
func (s *Service) Usage(ctx context.Context, tenant string, from, to time.Time) (apitypes.UsageReport, error) {
	report, err := s.config.Tenants.Usage(ctx, tenant, from, to)
	held := s.holdings(tenant)
	report.Sessions, report.RunningTasks, report.DiskBytes = held.sessions, held.running, s.diskUsed(tenant)
	return report, err
}
