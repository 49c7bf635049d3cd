package dashboard

import (
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// The measures of a sequence diagram, in pixels.
const (
	laneWidth  = 236
	leftMargin = 60
	headHeight = 84
	rowHeight  = 46
	loopWidth  = 34
	// halfBox is half the width of the box that stands for a run.
	halfBox = 5
)

type diagram struct {
	Width, Height int
	Lanes         []lane
	Arrows        []arrow
}

type lane struct {
	Name string
	X    int
}

// arrow is a message on its way to a run, or to where one is awaited.
type arrow struct {
	// Path is the line and Head its point, both as SVG path data.
	Path, Head              string
	X, Y, LabelX            int
	Anchor                  string
	Label, Note, Tone, When string
	// RunID is empty for a message that is pending.
	RunID string
}

func draw(t inspect.Trace) (d diagram) {
	for _, r := range t.Runs {
		a := arrow{Label: r.Message.Type, Tone: tone(r.Outcome), RunID: r.ID, When: "+" + inspect.Span(r.Start.Sub(t.Runs[0].Start))}
		a.Note = string(r.Outcome) + " · " + inspect.Span(r.Duration)
		switch {
		case r.Attempt > 1:
			a.Note += fmt.Sprintf(" · attempt %d", r.Attempt)
		case r.Message.IsTimeout:
			a.Note += " · timeout"
		case r.Message.Topic != "":
			a.Note += " · via " + inspect.Shorten(14, r.Message.Topic)
		}
		d.add(r.Message.Source, r.Service, a)
	}
	for _, s := range t.Pending {
		a := arrow{Label: s.Type, Tone: "pending", Note: "no run recorded yet"}
		if !s.DueAt.IsZero() {
			a.Note = "due " + inspect.Relative(s.DueAt)
		}
		d.add(s.From, s.To, a)
	}
	d.Width, d.Height = max(d.Width, leftMargin+len(d.Lanes)*laneWidth-20), headHeight+len(d.Arrows)*rowHeight
	return d
}

func (d *diagram) add(from, to string, a arrow) {
	start, end := d.lane(from), d.lane(to)
	a.X, a.Y = end, headHeight+len(d.Arrows)*rowHeight
	// towards is 1 for an arrow that points right, and -1 for one that points left.
	towards := -1
	if start < end {
		towards = 1
	}
	tip := end - towards*halfBox
	a.Path, a.LabelX, a.Anchor = fmt.Sprintf("M%d %dH%d", start, a.Y, tip), (start+end)/2, "middle"
	if start == end {
		a.Path, a.LabelX, a.Anchor = fmt.Sprintf("M%d %dh%dv16H%d", start, a.Y-16, loopWidth, tip), end+loopWidth+8, "start"
		d.Width = max(d.Width, a.LabelX+laneWidth)
	}
	a.Head = fmt.Sprintf("M%d %dl%d -4v8z", tip, a.Y, -towards*8)
	d.Arrows = append(d.Arrows, a)
}

// lane returns where a participant's line is, and adds one for a newcomer.
func (d *diagram) lane(name string) int {
	i := slices.IndexFunc(d.Lanes, func(l lane) bool { return l.Name == name })
	if i < 0 {
		i = len(d.Lanes)
		d.Lanes = append(d.Lanes, lane{Name: name, X: leftMargin + 90 + i*laneWidth})
	}
	return d.Lanes[i].X
}
