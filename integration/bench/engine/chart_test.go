package engine

import (
	"fmt"
	"strings"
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
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="640" height="%d" font-family="sans-serif" font-size="13" fill="#1c2330">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", y+8, &svg)
}
