package coordinator

import "github.com/berth/berth/coordinator/internal/prompt"

const crashed = "the task was interrupted when its coordinator died"

// recoverCrash ends all that a coordinator left open when it died, but for the
// main agent's task and its decisions.
func (t *task) recoverCrash() {
	for _, number := range t.journal.openSubagents() {
		orphan := &task{team: t.team, number: number}
		orphan.answerCrashed()
		orphan.unwind(everyAction, nil)
		orphan.record(&SubagentComplete{Status: TaskFailed, Error: crashed})
	}
	t.answerCrashed()
}

// answerCrashed answers one agent's open calls. A script that was started may
// have run, so it is never run again.
func (t *task) answerCrashed() {
	state := t.state()
	for _, id := range state.approvals {
		t.record(&ApprovalResolved{ID: id, Reason: crashed})
	}
	if script := state.running; script != nil {
		t.record(&ScriptResult{
			Job: script.Job, Call: script.Call,
			Result: Result{Status: StatusInterrupted, Output: prompt.Interrupted},
		})
	}
	t.refuseUnanswered()
	t.unwind(isCleanup, nil)
}
