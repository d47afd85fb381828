package helper

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// TypeScript declares the helpers for a model to read.
func TypeScript(decls []*Decl) string {
	var b strings.Builder
	for _, d := range decls {
		if d.Doc != "" {
			fmt.Fprintf(&b, "/** %s */\n", d.Doc)
		}
		fmt.Fprintf(&b, "function %s\n", d.Signature())
	}
	return b.String()
}

// Signature returns the helper's name, parameters and result in TypeScript.
func (d *Decl) Signature() string {
	result := "void"
	if schema := d.result(); !isNone(schema) {
		result = typeScript(schema)
	}
	return fmt.Sprintf("%s(%s): Promise<%s>", d.Name, d.parameters(), result)
}

func (d *Decl) parameters() string {
	args := d.args()
	switch {
	case isNone(args):
		return ""
	case len(args.Properties) == 1 && len(d.Bare) == 1:
		return field(args, d.Bare[0])
	case len(d.Bare) == 1 && args.Properties[d.Bare[0]].Type == "string":
		return "args: string | " + typeScript(args)
	}
	return "args: " + typeScript(args)
}

func typeScript(s *jsonschema.Schema) string {
	kinds := s.Types
	if s.Type != "" {
		kinds = []string{s.Type}
	}
	var union []string
	for _, kind := range kinds {
		if kind != "null" {
			union = append(union, typeOfKind(s, kind))
		}
	}
	// A Go slice may be nil, but no helper returns it so.
	if slices.Contains(kinds, "null") && s.Items == nil {
		union = append(union, "null")
	}
	return strings.Join(union, " | ")
}

func typeOfKind(s *jsonschema.Schema, kind string) string {
	switch {
	case kind == "integer":
		return "number"
	case kind == "array":
		return typeScript(s.Items) + "[]"
	case kind != "object":
		return kind
	case len(s.Properties) == 0:
		return "Record<string, " + typeScript(s.AdditionalProperties) + ">"
	}
	fields := make([]string, len(s.PropertyOrder))
	for i, name := range s.PropertyOrder {
		fields[i] = field(s, name)
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

func field(object *jsonschema.Schema, name string) string {
	typ := typeScript(object.Properties[name])
	if slices.Contains(object.Required, name) {
		return name + ": " + typ
	}
	return name + "?: " + strings.TrimSuffix(typ, " | null")
}

// isNone reports whether s is the schema of [None]: an object that allows nothing.
func isNone(s *jsonschema.Schema) bool {
	return s.Type == "object" && len(s.Properties) == 0 && s.AdditionalProperties.Not != nil
}
