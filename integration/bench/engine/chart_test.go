package engine

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/queuedlock/qlock/integration/bench/harness"
)

// panel is one group of bars.
type panel struct {
	title string
	results
}

// chart draws a figure's median for each library as a bar, and its range as a line.
func chart(panels []panel, figure string) string {
	const left, width, row = 120, 440, 26
	var svg strings.Builder
	y := 0
	for _, p := range panels {
		y += row + 4
		fmt.Fprintf(&svg, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, p.title)
		var most float64
		for _, name := range p.names {
			_, high := p.samples[name].Range(figure)
			most = max(most, high)
		}
		for _, name := range p.names {
			y += row
			colour := "#b6bfca"
			if name == "qlock" {
				colour = "#2f6fde"
			}
			low, high := p.samples[name].Range(figure)
			low, high = left+width*low/most, left+width*high/most
			median := p.samples[name].Median(figure)
			fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, name)
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="18" rx="2" fill="%s"/>`, left, y-14, width*median/most, colour)
			fmt.Fprintf(&svg, `<path d="M%.0f %dH%.0f" stroke="#1c2330"/>`, low, y-5, high)
			fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%.0f</text>`+"\n", high+8, y, median)
		}
		y += 8
	}
	return document(y+8, svg.String())
}

// curve is one line of a chart.
type curve struct {
	name   string
	values []float64
}

// lineChart draws the curves over xs, which it spaces evenly.
func lineChart(title string, xs []int, curves []curve) string {
	const left, width, top, height = 60, 540, 70, 160
	var svg strings.Builder
	x := func(i int) int { return left + width*i/(len(xs)-1) }
	var most float64
	for _, c := range curves {
		most = max(most, math.Ceil(slices.Max(c.values)/200)*200)
	}
	fmt.Fprintf(&svg, `<text x="12" y="24" font-weight="bold">%s</text>`+"\n", title)
	for value := 0.0; value <= most; value += 200 {
		y := top + height - height*value/most
		fmt.Fprintf(&svg, `<path d="M%d %.0fh%d" stroke="#dde2e8"/><text x="%d" y="%.0f" text-anchor="end">%.0f</text>`+"\n", left, y, width, left-8, y+4, value)
	}
	for i, label := range xs {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="middle">%d</text>`+"\n", x(i), top+height+20, label)
	}
	for n, c := range curves {
		colour := []string{"#2f6fde", "#c2610c"}[n%2]
		fmt.Fprintf(&svg, `<text x="%d" y="48" fill="%s">%s</text><polyline fill="none" stroke-width="2" stroke="%[2]s" points="`, left+120*n, colour, c.name)
		for i, value := range c.values {
			fmt.Fprintf(&svg, "%d,%.0f ", x(i), top+height-height*value/most)
		}
		svg.WriteString(`"/>` + "\n")
	}
	return document(top+height+32, svg.String())
}

func document(height int, body string) string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="640" height="%d" font-family="sans-serif" font-size="13" fill="#1c2330">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", height, body)
}

// saveChart writes a chart to the directory QLOCK_CHARTS, if that is set.
func saveChart(b *testing.B, name, svg string) {
	if dir := os.Getenv("QLOCK_CHARTS"); dir != "" {
		harness.Check(b, os.WriteFile(filepath.Join(dir, name), []byte(svg), 0o644))
	}
}
