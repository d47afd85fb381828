package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/bus/helper"
	"github.com/berth/berth/internal/size"
)

// A script chooses what these helpers store, so they bound it.
const (
	maxTodos      = 100
	maxTodoText   = 500
	maxTodoWrites = size.MiB // what one script's changes may add to the log
	maxSummary    = 64 * size.KiB
)

// A host serves one job's calls to the helpers that run in the coordinator.
type host struct {
	out      *recorder
	handlers map[string]handler

	summary    *string // set by taskComplete
	todoWrites int
}

// A handler takes a call's unchecked arguments, and returns its value as JSON.
type handler func(args json.RawMessage) (json.RawMessage, error)

func newHost(out *recorder) *host {
	h := &host{out: out, handlers: map[string]handler{}}
	serve(h, helper.ListTodos, h.listTodos)
	serve(h, helper.AddTodo, h.addTodo)
	serve(h, helper.UpdateTodo, h.updateTodo)
	serve(h, helper.ClearTodos, h.clearTodos)
	serve(h, helper.TaskComplete, h.taskComplete)
	return h
}

// serve implements a declared helper with f.
func serve[A, R any](h *host, decl helper.Helper[A, R], f func(A) (R, error)) {
	h.handlers[decl.Name] = func(raw json.RawMessage) (json.RawMessage, error) {
		args, err := decl.Parse(raw)
		if err != nil {
			return nil, err
		}
		result, err := f(args)
		if _, void := any(result).(helper.None); void || err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
}

func (h *host) names() []string { return slices.Sorted(maps.Keys(h.handlers)) }

func (h *host) call(_ context.Context, call Call) {
	if handle, ok := h.handlers[call.Helper]; ok {
		call.Reply(handle(call.Args))
	} else {
		call.Reply(nil, errors.New("there is no such helper"))
	}
}

func (h *host) taskComplete(args helper.TaskCompleteArgs) (helper.None, error) {
	if len(args.Summary) > maxSummary {
		return helper.None{}, fmt.Errorf("the summary is over %s; write a shorter one", size.Format(maxSummary))
	}
	h.summary = &args.Summary
	return helper.None{}, nil
}

func (h *host) listTodos(helper.None) ([]helper.Todo, error) {
	list := []helper.Todo{}
	for _, todo := range h.todos() {
		list = append(list, helper.Todo(todo))
	}
	return list, nil
}

func (h *host) addTodo(args helper.AddTodoArgs) (helper.Todo, error) {
	todos := h.todos()
	if len(todos) >= maxTodos {
		return helper.Todo{}, fmt.Errorf("the list is full at %d todos; call clearTodos first", maxTodos)
	}
	todo := Todo{ID: len(todos) + 1, Text: args.Text}
	return helper.Todo(todo), h.setTodos(append(todos, todo))
}

func (h *host) updateTodo(args helper.UpdateTodoArgs) (helper.Todo, error) {
	todos := h.todos()
	if args.ID < 1 || args.ID > len(todos) {
		return helper.Todo{}, fmt.Errorf("there is no todo %d; listTodos gives the ids", args.ID)
	}
	todo := &todos[args.ID-1]
	if args.Text != nil {
		todo.Text = *args.Text
	}
	if args.Completed != nil {
		todo.Completed = *args.Completed
	}
	return helper.Todo(*todo), h.setTodos(todos)
}

func (h *host) clearTodos(helper.None) (helper.None, error) {
	return helper.None{}, h.setTodos([]Todo{})
}

// todos returns a copy of the list.
func (h *host) todos() []Todo { return slices.Clone(h.out.journal.now().todos) }

func (h *host) setTodos(todos []Todo) error {
	if slices.ContainsFunc(todos, func(t Todo) bool { return strings.TrimSpace(t.Text) == "" || len(t.Text) > maxTodoText }) {
		return fmt.Errorf("a todo's text must be 1 to %d bytes", maxTodoText)
	}
	// Every change stores the whole list.
	event := &TodosChanged{Todos: todos}
	stored, err := json.Marshal(event)
	if h.todoWrites += max(len(stored), size.KiB); err != nil || h.todoWrites > maxTodoWrites {
		return errors.New("this script has changed the todos too often")
	}
	h.out.record(event)
	return h.out.failure()
}
