package harness

// Figures holds one round's measurements, by unit.
type Figures map[string]float64

// Samples holds the measurements of many rounds, by unit.
type Samples map[string][]float64

// Add records one round.
func (s Samples) Add(round Figures) {
	for unit, value := range round {
		s[unit] = append(s[unit], value)
	}
}

// Median returns a unit's middle value, or the upper of the middle two.
func (s Samples) Median(unit string) float64 { return Quantile(s[unit], 0.5) }

// Range returns a unit's least and greatest values.
func (s Samples) Range(unit string) (least, most float64) {
	return Quantile(s[unit], 0), Quantile(s[unit], 1)
}
