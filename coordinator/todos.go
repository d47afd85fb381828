package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/size"
)

const (
	maxTodos      = 100
	maxTodoText   = 500
	maxTodoWrites = size.MiB // what one script's changes may add to the log
)

func (s *helperServer) listTodos(context.Context, helper.None) ([]helper.Todo, error) {
	list := []helper.Todo{}
	for _, todo := range s.todos() {
		list = append(list, helper.Todo(todo))
	}
	return list, nil
}

func (s *helperServer) addTodo(_ context.Context, args helper.AddTodoArgs) (helper.Todo, error) {
	todos := s.todos()
	if len(todos) >= maxTodos {
		return helper.Todo{}, fmt.Errorf("the list is full at %d todos; call clearTodos first", maxTodos)
	}
	todo := Todo{ID: len(todos) + 1, Text: args.Text}
	return helper.Todo(todo), s.setTodos(append(todos, todo))
}

func (s *helperServer) updateTodo(_ context.Context, args helper.UpdateTodoArgs) (helper.Todo, error) {
	todos := s.todos()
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
	return helper.Todo(*todo), s.setTodos(todos)
}

func (s *helperServer) clearTodos(context.Context, helper.None) (helper.None, error) {
	return helper.None{}, s.setTodos([]Todo{})
}

// todos returns a copy of the list.
func (s *helperServer) todos() []Todo { return slices.Clone(s.state().todos) }

func (s *helperServer) setTodos(todos []Todo) error {
	if slices.ContainsFunc(todos, func(t Todo) bool { return strings.TrimSpace(t.Text) == "" || len(t.Text) > maxTodoText }) {
		return fmt.Errorf("a todo's text must be 1 to %d bytes", maxTodoText)
	}
	// Every change stores the whole list.
	event := &TodosChanged{Todos: todos}
	stored, err := json.Marshal(event)
	s.todoWrites += max(len(stored), size.KiB)
	if err != nil || s.todoWrites > maxTodoWrites {
		return errors.New("this script has changed the todos too often")
	}
	s.record(event)
	return s.out.failure()
}
