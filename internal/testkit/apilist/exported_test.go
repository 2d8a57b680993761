package apilist

import (
	"fmt"
	"go/token"
	"go/types"
	"reflect"
	"strings"
)

// exported describes a package's API so that a change which could break a
// program alters or removes a line, and any other only adds lines.
func exported(pkg *types.Package) []string {
	d := describer{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			d.line("const %s %s = %s", name, d.text(obj.Type()), obj.Val().ExactString())
		case *types.Var:
			d.line("var %s %s", name, d.text(obj.Type()))
		case *types.Func:
			d.line("func %s%s%s", name, d.typeParams(obj.Signature().TypeParams()), d.signature(obj.Signature()))
		case *types.TypeName:
			d.typeName(obj)
		}
	}
	return d.lines
}

type describer struct {
	pkg   *types.Package
	lines []string
}

func (d *describer) line(format string, args ...any) {
	d.lines = append(d.lines, strings.TrimPrefix(d.pkg.Path(), module+"/")+": "+fmt.Sprintf(format, args...))
}

func (d *describer) typeName(obj *types.TypeName) {
	named, ok := obj.Type().(*types.Named)
	if !ok {
		d.line("type %s = %s", obj.Name(), types.Unalias(obj.Type()))
		return
	}
	name, head := obj.Name(), "type "+obj.Name()+d.typeParams(named.TypeParams())
	switch under := named.Underlying().(type) {
	case *types.Interface:
		// One line, since a new method breaks those who implement it.
		var methods []string
		for m := range under.Methods() {
			methods = append(methods, m.Name()+d.signature(m.Signature()))
		}
		d.line("%s interface { %s }", head, strings.Join(methods, "; "))
	case *types.Struct:
		d.line("%s struct", head)
		if d.fields(name, under) && types.Comparable(under) {
			d.line("type %s is comparable", name)
		}
	default:
		d.line("%s %s", head, d.text(under))
	}
	onValue := types.NewMethodSet(named)
	for m := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		if fn := m.Obj().(*types.Func); fn.Exported() {
			star := "*"
			if onValue.Lookup(d.pkg, fn.Name()) != nil {
				star = ""
			}
			d.line("method (%s%s) %s%s", star, name, fn.Name(), d.signature(fn.Signature()))
		}
	}
}

// fields describes the exported fields, and reports whether there are any.
func (d *describer) fields(owner string, s *types.Struct) (some bool) {
	for i := range s.NumFields() {
		f := s.Field(i)
		if !f.Exported() {
			continue
		}
		some = true
		text := d.text(f.Type())
		if f.Embedded() {
			text += " embedded"
		}
		if tag, ok := reflect.StructTag(s.Tag(i)).Lookup("json"); ok {
			text += " json:" + tag
		}
		d.line("field %s.%s %s", owner, f.Name(), text)
	}
	return some
}

func (d *describer) typeParams(list *types.TypeParamList) string {
	var params []string
	for p := range list.TypeParams() {
		params = append(params, p.Obj().Name()+" "+d.text(p.Constraint()))
	}
	if params == nil {
		return ""
	}
	return "[" + strings.Join(params, ", ") + "]"
}

// signature leaves out the names of parameters, which are free to change.
func (d *describer) signature(s *types.Signature) string {
	list := func(tuple *types.Tuple) (texts []string) {
		for v := range tuple.Variables() {
			texts = append(texts, d.text(v.Type()))
		}
		return texts
	}
	params, results := list(s.Params()), list(s.Results())
	last := len(params) - 1
	if s.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := "(" + strings.Join(params, ", ") + ")"
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.TrimSpace(text + " " + strings.Join(results, ""))
}

func (d *describer) text(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		return "func" + d.signature(s)
	}
	return types.TypeString(t, func(other *types.Package) string {
		if other == d.pkg {
			return ""
		}
		return other.Name()
	})
}
