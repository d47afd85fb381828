package coordinator

import "github.com/berth/berth/coordinator/internal/prompt"

const crashed = "the task was interrupted when its coordinator died"

// recoverCrash ends all that a coordinator left open when it died with its
// sandbox, but for the main agent's task and its decisions.
func (t *task) recoverCrash() {
	t.endOrphans((*task).interruptScript)
	t.interruptScript()
	t.refuseUnanswered()
	t.unwind(isCleanup, nil)
}

// endOrphans ends the subagents of a coordinator that died.
func (t *task) endOrphans(endScript func(orphan *task)) {
	for _, number := range t.journal.openSubagents() {
		orphan := &task{team: t.team, number: number, policy: t.policy}
		endScript(orphan)
		orphan.refuseUnanswered()
		orphan.unwind(everyAction, nil)
		orphan.record(&SubagentComplete{Status: TaskFailed, Error: crashed})
	}
}

// interruptScript answers for a script that was started. It may have run, so it
// is never run again.
func (t *task) interruptScript() {
	t.denyApprovals()
	if script := t.state().running; script != nil {
		t.record(&ScriptResult{
			Job: script.Job, Call: script.Call,
			Result: Result{Status: StatusInterrupted, Output: prompt.Interrupted},
		})
	}
}

func (t *task) denyApprovals() {
	for _, id := range t.state().approvals {
		t.record(&ApprovalResolved{ID: id, Reason: crashed})
	}
}
