package coordinator_test

import (
	"context"
	"slices"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/helper"
)

// A jobTaker is an executor that keeps its job, and runs nothing.
type jobTaker struct{ job coordinator.Job }

func (e *jobTaker) Execute(_ context.Context, job coordinator.Job) (coordinator.Result, error) {
	e.job = job
	return coordinator.Result{Status: coordinator.StatusOK}, nil
}

func TestHelpersRunOnTheSideTheyDeclare(t *testing.T) {
	var executor jobTaker
	agent, _ := newAgent(t, &executor, coordinator.Options{})
	_, err := collect(agent.Exec(t.Context(), "return 1", nil))
	must(t, err)
	for _, decl := range helper.Builtin() {
		if served := slices.Contains(executor.job.Helpers, decl.Name); served != (decl.Side == helper.InCoordinator) {
			t.Errorf("%s is declared on side %d, but served by the coordinator: %t", decl.Name, decl.Side, served)
		}
	}
}
