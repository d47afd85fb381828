// Package helper declares the functions that scripts can call.
//
// A helper is declared once, with Go types for its arguments and its result.
// The checks on a call and the TypeScript that the model reads both derive
// from that declaration.
package helper

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
)

// Side says where a helper runs.
type Side int

// The places where a helper runs.
const (
	InSandbox Side = iota
	InCoordinator
)

// A Decl describes a helper.
type Decl struct {
	Name string
	Doc  string
	Side Side

	// Bare lists the fields that a script may pass in order, in place of an
	// object: with {"command"}, bash("ls", {cwd}) is bash({command: "ls", cwd}).
	Bare []string

	args, result func() *jsonschema.Schema
}

// A Helper is a declaration that takes an A and returns an R.
type Helper[A, R any] struct {
	*Decl
}

// declare gives d its types. Schemas are built on first use, to keep start-up quick.
func declare[A, R any](d Decl) Helper[A, R] {
	d.args, d.result = sync.OnceValue(schemaOf[A]), sync.OnceValue(schemaOf[R])
	return Helper[A, R]{&d}
}

func schemaOf[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(fmt.Sprintf("helper: %s is not a JSON type: %v", reflect.TypeFor[T](), err))
	}
	return schema
}
