package deploy_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// caBundle is where Debian keeps its CA roots, and the first place where Go looks for them on Linux.
const caBundle = "/etc/ssl/certs/ca-certificates.crt"

// goCommand is all that RUN may be, since it runs on this machine and not in a container.
var goCommand = regexp.MustCompile(`^(\w+=\S*\s+)*go [^;&|<>]*$`)

// stage is what one FROM of a Dockerfile has made. The last is the image.
type stage struct {
	base            string
	root            string // the directory that stands for its file system
	workdir, user   string
	args            []string // NAME=value, for RUN
	entrypoint, cmd []string
}

// builder carries out a Dockerfile with no container engine. This machine's Go and CA
// roots stand in for the golang image. It refuses any instruction that it does not know,
// so that a change to the Dockerfile cannot go untested.
type builder struct {
	context   string // the checkout
	dir       string // holds the stages
	buildArgs map[string]string

	named   map[string]*stage
	current *stage
}

func buildImage(context, dir, version string) (*stage, error) {
	text, err := os.ReadFile(filepath.Join(context, "Dockerfile"))
	if err != nil {
		return nil, err
	}
	b := builder{context: context, dir: dir, named: map[string]*stage{},
		buildArgs: map[string]string{"VERSION": version, "TARGETOS": "linux", "TARGETARCH": runtime.GOARCH}}
	for line := range strings.Lines(strings.ReplaceAll(string(text), "\\\n", "")) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := b.follow(line); err != nil {
			return nil, fmt.Errorf("%s: %w", line, err)
		}
	}
	if b.current == nil {
		return nil, errors.New("the Dockerfile is empty")
	}
	return b.current, nil
}

func (b *builder) follow(line string) error {
	instruction, rest, _ := strings.Cut(line, " ")
	s := b.current
	switch {
	case instruction == "FROM":
		return b.from(strings.Fields(strings.TrimPrefix(rest, "--platform=$BUILDPLATFORM ")))
	case s == nil:
		return errors.New("no FROM comes before it")
	}
	switch instruction {
	case "WORKDIR":
		s.workdir = s.absolute(rest)
		return os.MkdirAll(s.root+s.workdir, 0o755)
	case "ARG":
		value, known := b.buildArgs[rest]
		if !known {
			return errors.New("no builder sets this argument")
		}
		s.args = append(s.args, rest+"="+value)
		return nil
	case "COPY":
		return b.copy(strings.Fields(rest))
	case "RUN":
		return s.run(rest)
	case "USER":
		s.user = rest
		return nil
	case "ENTRYPOINT": // The form that is not JSON needs a shell.
		return json.Unmarshal([]byte(rest), &s.entrypoint)
	case "CMD":
		return json.Unmarshal([]byte(rest), &s.cmd)
	}
	return errors.New("this test does not know the instruction")
}

func (b *builder) from(words []string) error {
	root, err := os.MkdirTemp(b.dir, "stage")
	if err != nil {
		return err
	}
	b.current = &stage{base: words[0], root: root, workdir: "/"}
	switch {
	case len(words) == 3 && words[1] == "AS":
		b.named[words[2]] = b.current
	case len(words) != 1:
		return errors.New("want IMAGE, or IMAGE AS NAME")
	}
	if words[0] == "scratch" {
		return nil
	}
	// The golang image never downloads a newer Go, so it has to be the one that go.mod asks for.
	goMod, err := os.ReadFile(filepath.Join(b.context, "go.mod"))
	if err != nil {
		return err
	}
	if want := "golang:" + string(regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindSubmatch(goMod)[1]); words[0] != want {
		return fmt.Errorf("want scratch or %s", want)
	}
	return copyFile(caBundle, root+caBundle)
}

// copy takes files from an earlier stage, or from the checkout less what .dockerignore names.
func (b *builder) copy(words []string) error {
	if len(words) < 2 {
		return errors.New("want a source and a destination")
	}
	from, sources, to := b.context, words[:len(words)-1], words[len(words)-1]
	var ignored []string
	if name, ok := strings.CutPrefix(sources[0], "--from="); ok {
		if b.named[name] == nil {
			return errors.New("no stage has that name")
		}
		from, sources = b.named[name].root, sources[1:]
	} else {
		text, err := os.ReadFile(filepath.Join(b.context, ".dockerignore"))
		if err != nil {
			return err
		}
		if ignored, err = ignorefile.ReadAll(strings.NewReader(string(text))); err != nil {
			return err
		}
	}
	for _, source := range sources {
		info, err := os.Stat(filepath.Join(from, source))
		if err != nil {
			return err
		}
		destination := b.current.root + b.current.absolute(to)
		if !info.IsDir() && strings.HasSuffix(to, "/") {
			destination = filepath.Join(destination, path.Base(source))
		}
		if err := copyTree(from, path.Join(".", source), destination, ignored); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(s.workdir, name)
}

func (s *stage) run(command string) error {
	if s.base == "scratch" {
		return errors.New("scratch has no shell")
	}
	if !goCommand.MatchString(command) || strings.Contains(command, " /") {
		return errors.New("this test runs only a single go command, with relative paths")
	}
	// The caches and the proxy stay. What changes the binary must come from the Dockerfile.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"CGO_ENABLED", "GOFLAGS", "GOOS", "GOARCH", "VERSION"}, name)
	})
	cmd := exec.Command("sh", "-c", command)
	cmd.Dir, cmd.Env = s.root+s.workdir, append(env, s.args...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// copyTree copies source, a file or a directory under root. The ignored patterns start at root.
func copyTree(root, source, destination string, ignored []string) error {
	matcher, err := patternmatcher.New(ignored)
	if err != nil {
		return err
	}
	return fs.WalkDir(os.DirFS(root), source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if skip, err := matcher.MatchesOrParentMatches(name); skip || err != nil {
			return err
		}
		below, err := filepath.Rel(source, name)
		if err != nil {
			return err
		}
		return copyFile(filepath.Join(root, name), filepath.Join(destination, below))
	})
}

func copyFile(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return writeFile(to, content, info.Mode())
}

func writeFile(name string, content []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(name, content, mode)
}
