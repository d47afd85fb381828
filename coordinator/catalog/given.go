package catalog

import "errors"

// givenRoot holds [Config.Files], and comes right after the project.
var givenRoot = newRoot(User, "", pluginLayout)

const givenPlace = 1

// A File is a command or an agent definition that is given rather than read.
type File struct {
	Path string // "commands/NAME.md" or "agents/NAME.md"
	Text string
}

// Check returns the reason for which [Load] would skip f, if there is one.
func (f File) Check() error {
	found, err := f.file()
	if err == nil {
		_, err = parse(found)
	}
	return err
}

func (f File) file() (found file, err error) {
	// A skill would lead to its other files, which are nowhere.
	if !givenRoot.take.MatchString(f.Path) || givenRoot.file(f.Path).kind == skillFile {
		return file{}, errors.New("its path must be commands/NAME.md or agents/NAME.md")
	} else if isReadme(f.Path) {
		return file{}, errors.New("a README is neither a command nor an agent")
	}
	found = givenRoot.file(f.Path)
	found.root = givenPlace
	found.text, err = decodeText([]byte(f.Text))
	return found, err
}

func (l *loader) given() []file {
	var files []file
	for _, f := range l.Files {
		if found, err := f.file(); err != nil {
			l.warn(f.Path, "skipped: %v", err)
		} else {
			files = append(files, found)
		}
	}
	return files
}
