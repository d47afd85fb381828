package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/urfave/cli/v2"
)

// parsedFlag is a flag whose text parse turns into a value. Its default is what
// value holds, which shown only tells.
func parsedFlag[T any](group, name, usage, shown string, value *T, parse func(string) (T, error)) *cli.GenericFlag {
	return &cli.GenericFlag{
		Category: group, Name: name, Usage: usage, EnvVars: env(name),
		DefaultText: shown, Value: parsed[T]{value, parse},
	}
}

type parsed[T any] struct {
	value *T
	parse func(string) (T, error)
}

func (p parsed[T]) String() string { return "" }

func (p parsed[T]) Set(text string) (err error) {
	*p.value, err = p.parse(strings.TrimSpace(text))
	return err
}

type amount interface {
	int | int64 | float64 | time.Duration
}

// amountFlag is a flag for something that must be above zero. Its default is the API's.
func amountFlag[T amount](group, name, usage, shown string, value *T, parse func(string) (T, error)) *cli.GenericFlag {
	return parsedFlag(group, name, usage, shown, value, func(text string) (T, error) {
		value, err := parse(text)
		if err == nil && value <= 0 {
			err = errors.New("it must be above zero")
		}
		return value, err
	})
}

// orZero returns a parser that takes what parse does, but nothing below zero.
func orZero[T amount](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err == nil && value < 0 {
			err = errors.New("it can't be below zero")
		}
		return value, err
	}
}

func parseCount[T int | int64](text string) (T, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("it must be a whole number")
	}
	return T(n), nil
}

func parseNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsInf(n, 0) || math.IsNaN(n) {
		return 0, errors.New("it must be a number, such as 2 or 0.5")
	}
	return n, nil
}

func parseSize(text string) (int64, error) {
	n, err := units.RAMInBytes(text)
	if err != nil {
		return 0, errors.New("it must be a size, such as 64k, 512m or 2g")
	}
	return n, nil
}

func parseDuration(text string) (time.Duration, error) {
	const day = 24 * time.Hour
	number, inDays := strings.CutSuffix(strings.ToLower(text), "d")
	if days, err := parseNumber(number); inDays && err == nil && math.Abs(days) < float64(math.MaxInt64/day) {
		return time.Duration(days * float64(day)), nil
	}
	d, err := time.ParseDuration(strings.ToLower(text))
	if err != nil {
		return 0, errors.New("it must be a time with a unit, such as 30s, 5m or 7d")
	}
	return d, nil
}
