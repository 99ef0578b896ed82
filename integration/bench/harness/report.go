package harness

import "testing"

// ReportMeans reports each unit's mean, in place of ns/op.
func (s Samples) ReportMeans(b *testing.B) {
	report(b, s, "", func(unit string) float64 { return mean(s[unit]) })
}

// ReportMedians reports each unit's median, in place of ns/op.
func (s Samples) ReportMedians(b *testing.B) { report(b, s, "", s.Median) }

// ReportMedians reports each contender's medians as "name-unit", in place of ns/op.
func (r Results) ReportMedians(b *testing.B) {
	for name, s := range r {
		report(b, s, name+"-", s.Median)
	}
}

func report(b *testing.B, s Samples, prefix string, summary func(unit string) float64) {
	b.ReportMetric(0, "ns/op") // hidden: it would include set-up and every contender
	for unit := range s {
		b.ReportMetric(summary(unit), prefix+unit)
	}
}
