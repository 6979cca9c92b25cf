package openapi

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
)

// catalog gives each named struct one schema, which others refer to, so that a generated client has one type for it.
type catalog struct {
	named map[string]*jsonschema.Schema
	known map[reflect.Type]*jsonschema.Schema // what stands for a type wherever it is used
	err   error                               // the first
}

func text(format string) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Format: format}
}

func newCatalog() *catalog {
	return &catalog{named: map[string]*jsonschema.Schema{}, known: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[time.Time](): text("date-time"),
		reflect.TypeFor[[]byte]():    {Type: "string", ContentEncoding: "base64"},
	}}
}

func (c *catalog) message(description string, body Body) Message {
	var media Media
	if body.Shape != nil {
		media.Schema = c.schemaOf(body.Shape)
	}
	return Message{description, map[string]Media{body.MediaType: media}}
}

func (c *catalog) schemaOf(t reflect.Type) *jsonschema.Schema {
	c.learn(t)
	schema, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: c.known})
	c.err = cmp.Or(c.err, err)
	allowNull(schema)
	return schema
}

// learn finds the types within t that are named structs, iterators, or encoded as text.
func (c *catalog) learn(t reflect.Type) {
	switch kind := t.Kind(); {
	case c.known[t] != nil:
	case kind != reflect.Pointer && t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		c.known[t] = text("")
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map:
		c.learn(t.Elem())
	case kind == reflect.Func && t.CanSeq2(): // a long list, which is streamed: each item comes with an error
		c.known[t] = &jsonschema.Schema{Type: "array", Items: c.schemaOf(t.In(0).In(0))}
	case kind == reflect.Struct && t.Name() == "":
		for field := range t.Fields() {
			c.learn(field.Type)
		}
	case kind == reflect.Struct:
		c.known[t] = &jsonschema.Schema{Ref: "#/components/schemas/" + t.Name()}
		schema := c.schemaOf(reflect.StructOf(encodedFields(t)))
		if c.named[t.Name()] != nil {
			c.err = cmp.Or(c.err, fmt.Errorf("%s has the name of another package's type", t))
		}
		c.named[t.Name()] = schema
	}
}

// encodedFields flattens embedded structs, as encoding/json does. The fields of one that may be nil are optional.
func encodedFields(t reflect.Type) (fields []reflect.StructField) {
	for _, field := range reflect.VisibleFields(t) {
		if field.Anonymous || !field.IsExported() || field.Tag.Get("json") == "-" {
			continue
		}
		if len(field.Index) > 1 && t.Field(field.Index[0]).Type.Kind() == reflect.Pointer {
			field.Tag = reflect.StructTag(fmt.Sprintf("json:%q", field.Tag.Get("json")+",omitempty"))
		}
		fields = append(fields, field)
	}
	return fields
}

// allowNull mends the schema of a pointer to a named struct, which comes out as both null and the struct.
func allowNull(schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	if schema.Ref != "" && len(schema.Types) > 0 {
		*schema = jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Ref: schema.Ref}, {Type: "null"}}}
	}
	allowNull(schema.Items)
	allowNull(schema.AdditionalProperties)
	for _, property := range schema.Properties {
		allowNull(property)
	}
}
