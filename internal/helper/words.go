package helper

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Words are a program's arguments. In JSON they are a list, or one string that
// is split by a shell's rules for blanks, quotes and backslashes. Nothing else
// in it is special: $, *, |, ; and # are text.
type Words []string

// UnmarshalJSON takes either form. In a list, a number stands for its digits.
func (w *Words) UnmarshalJSON(data []byte) (err error) {
	var line string
	if json.Unmarshal(data, &line) == nil {
		*w, err = split(line)
		return err
	}
	errType := errors.New("the arguments must be a string or a list of strings")
	var list []json.RawMessage
	if json.Unmarshal(data, &list) != nil {
		return errType
	}
	*w = make(Words, len(list))
	for i, item := range list {
		if json.Unmarshal(item, new(json.Number)) == nil && item[0] != '"' && !isNull(item) {
			(*w)[i] = string(item)
		} else if isNull(item) || json.Unmarshal(item, &(*w)[i]) != nil {
			return errType
		}
	}
	return nil
}

func split(line string) (Words, error) {
	var (
		words   Words
		word    strings.Builder
		started bool
		quote   byte
	)
	for i := 0; i < len(line); i++ {
		c := line[i]
		escapes := c == '\\' && i+1 < len(line) &&
			(quote == 0 || quote == '"' && strings.IndexByte("\"\\$`\n", line[i+1]) >= 0)
		switch {
		case escapes:
			if i++; line[i] != '\n' {
				word.WriteByte(line[i])
				started = true
			}
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, started = c, true
		case quote != 0 || strings.IndexByte(" \t\r\n", c) < 0:
			word.WriteByte(c)
			started = true
		case started:
			words, started = append(words, word.String()), false
			word.Reset()
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c is never closed; pass a list to need no quotes", quote)
	}
	if started {
		words = append(words, word.String())
	}
	return words, nil
}
