package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// value is a node of the file, with what is needed to blame it. Its methods
// record a fault and carry on, so that one run reports them all.
type value struct {
	loader *loader
	node   *yaml.Node
	path   string
}

// fields maps the keys that a mapping may have to their readers.
type fields map[string]func(value)

// parseYAML returns the file's one document, or false if it has none or is faulty.
func (l *loader) parseYAML() (value, bool) {
	decoder := yaml.NewDecoder(bytes.NewReader(l.src.File))
	var root value
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, root.node != nil
		} else if err != nil {
			l.failSyntax(err)
			return value{}, false
		}
		next := value{loader: l}.child(document.Content[0], "")
		if next.isNull() {
			continue
		}
		if root.node != nil {
			next.fail(errors.New(`a second YAML document starts here; remove the "---" above it`))
			return value{}, false
		}
		root = next
	}
}

func (l *loader) failSyntax(err error) {
	fault, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		l.fail(l.src.FileName, errors.New("not valid YAML"))
		return
	}
	line, cause := fault.Mark.Line, fault.Message
	switch {
	case fault.Stage == yaml.ReaderStage:
		// For a byte that is not text, the library gives its offset in place of a line.
		before := l.src.File[:min(fault.Mark.Index, len(l.src.File))]
		line, cause = 1+bytes.Count(before, []byte("\n")), cause+"; save the file as UTF-8 text"
	case strings.HasPrefix(cause, "unknown anchor"):
		// The library quotes the name, which may be a password that starts with "*".
		cause = `unknown anchor; put quotes around a value that starts with "*"`
	case fault.ContextMsg != "" && fault.ContextMark.Line != line:
		cause = fmt.Sprintf("%s, %s that starts on line %d", cause, fault.ContextMsg, fault.ContextMark.Line)
	}
	l.fail(fmt.Sprintf("%s:%d", l.src.FileName, max(line, 1)), fmt.Errorf("not valid YAML: %s", cause))
}

func (v value) child(node *yaml.Node, key string) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return value{loader: v.loader, node: node, path: strings.Trim(v.path+"."+key, ".")}
}

func (v value) place() string { return fmt.Sprintf("%s:%d", v.loader.src.FileName, v.node.Line) }

func (v value) fail(err error) {
	if v.path != "" {
		err = fmt.Errorf("%s: %w", v.path, err)
	}
	v.loader.fail(v.place(), err)
}

func (v value) isNull() bool { return v.node.Kind == yaml.ScalarNode && v.node.ShortTag() == "!!null" }

// text returns a reader that gives parse a scalar, with its ${…} expanded.
func text(parse func(string) error) func(value) {
	return func(v value) {
		s, err := v.scalar()
		if err == nil {
			err = parse(s)
		}
		if err != nil {
			v.fail(err)
		}
	}
}

func textInto(target *string) func(value) {
	return text(func(s string) error { *target = s; return nil })
}

func (v value) scalar() (string, error) {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		return "", errors.New(`want a single value; put quotes around one that starts with "[" or "{"`)
	case v.node.Style&yaml.TaggedStyle != 0 && v.node.ShortTag() != "!!str":
		return "", errors.New(`put quotes around a value that starts with "!"`)
	case v.isNull():
		return "", errors.New("has no value")
	}
	expanded, err := v.loader.expand(strings.TrimRight(v.node.Value, "\r\n"))
	v.loader.inputs = append(v.loader.inputs, input{v.path, expanded})
	return expanded, err
}

// list returns a reader that gives each item to read. A lone item needs no list around it.
func list(read func(value)) func(value) {
	return func(v value) {
		if v.node.Kind != yaml.SequenceNode {
			read(v)
			return
		}
		if len(v.node.Content) == 0 {
			v.fail(errors.New("the list is empty"))
		}
		v.loader.inputs = append(v.loader.inputs, input{v.path, fmt.Sprint("a list of ", len(v.node.Content))})
		for _, item := range v.node.Content {
			read(v.child(item, ""))
		}
	}
}

// entries returns a mapping's values by key, and the keys in the file's order.
func (v value) entries() (keys []value, values map[string]value) {
	if v.node.Kind != yaml.MappingNode {
		v.fail(errors.New(`want "key: value" lines here, with a space after each colon`))
		return nil, nil
	}
	values = map[string]value{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := v.child(pair[0], "")
		name := key.node.Value
		if _, repeated := values[name]; repeated {
			key.fail(fmt.Errorf("key %s is given twice", quoteKey(name)))
			continue
		}
		keys, values[name] = append(keys, key), v.child(pair[1], plainKey.FindString(name))
		v.loader.inputs = append(v.loader.inputs, input{values[name].path, name})
	}
	return keys, values
}

// read gives each value of a mapping to its reader, and reports whether all went well.
func (v value) read(known fields, required ...string) bool {
	faults := len(v.loader.errs)
	keys, values := v.entries()
	for _, key := range keys {
		name := key.node.Value
		if read, ok := known[name]; ok {
			read(values[name])
		} else {
			key.fail(unknownKey("key", name, slices.Sorted(maps.Keys(known))))
		}
	}
	if len(v.loader.errs) == faults {
		for _, name := range required {
			if _, ok := values[name]; !ok {
				v.fail(fmt.Errorf("%q is missing", name))
			}
		}
	}
	return len(v.loader.errs) == faults && faults < maxErrors
}

// plainKey matches the part of a key that is safe to show: its first word, and any spaces before it.
var plainKey = regexp.MustCompile(`^\p{Zs}*[\pL\pN_<-]{0,40}`)

// quoteKey quotes only the leading word: "password:secret", with no space, is one key.
func quoteKey(name string) string {
	if word := plainKey.FindString(name); word != name {
		name = word + "..."
	}
	return fmt.Sprintf("%q", name)
}

func unknownKey(what, name string, known []string) error {
	return fmt.Errorf("unknown %s %s; want one of: %s", what, quoteKey(name), strings.Join(known, ", "))
}
