package inspect

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
)

// Step is a run of a saga's step, with what it did to the data.
type Step struct {
	Run
	Changes []Change `json:"changes,omitempty"`
}

// Change is one field's JSON before and after a step. Empty means absent.
type Change struct {
	Path   string `json:"path"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// timelineReach bounds the runs of a conversation that a timeline looks through.
const timelineReach = 50_000

// Timeline returns the latest steps of a saga's key that the history has, oldest
// first. Among them are the failures of the messages that it caused, in any service.
func (in *Inspector) Timeline(ctx context.Context, s Saga) ([]Step, error) {
	own, part, err := in.partOf(ctx, s, timelineReach)
	if err != nil {
		return nil, err
	}
	failed := failuresAmong(part, s.subject())
	failed, err = in.inFull(ctx, failed[max(len(failed)-mostOfASaga, 0):])
	if err != nil {
		return nil, err
	}
	runs, err := in.withFates(ctx, oldestFirst(slices.Concat(own, failed)), part)
	steps := make([]Step, len(runs))
	var before map[string]string
	for i, r := range runs {
		if steps[i].Run = r; r.Saga.Data.JSON != nil {
			after := map[string]string{}
			flatten("", r.Saga.Data.JSON, after)
			steps[i].Changes, before = compare(before, after), after
		}
	}
	return steps, err
}

// flatten lists the fields of nested objects by their dotted paths.
func flatten(path string, value json.RawMessage, into map[string]string) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil || len(fields) == 0 {
		var compact bytes.Buffer
		_ = json.Compact(&compact, value) // it was decoded as JSON
		into[path] = compact.String()
		return
	}
	if path != "" {
		path += "."
	}
	for name, field := range fields {
		flatten(path+name, field, into)
	}
}

// compare leaves out a field that appears with the zero value of its Go type.
func compare(before, after map[string]string) (changes []Change) {
	zeros := []string{"", `""`, "0", "false", "null", "[]", "{}", `"0001-01-01T00:00:00Z"`}
	paths := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		c := Change{Path: path, Before: before[path], After: after[path]}
		if c.Before != c.After && (!slices.Contains(zeros, c.Before) || !slices.Contains(zeros, c.After)) {
			changes = append(changes, c)
		}
	}
	return changes
}
