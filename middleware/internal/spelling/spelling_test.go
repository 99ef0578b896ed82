package spelling_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/queuedlock/qlock/middleware/internal/spelling"
)

const uuid = "6ba7b810-9dad-11d1-80b4-00c04fd430c8"

func TestEverySpellingOfAnIDGivesTheUsualOne(t *testing.T) {
	bare := strings.ReplaceAll(uuid, "-", "")
	for usual, others := range map[string][]string{
		"7": {
			"007", "+7", "+07", " 7", "7\t", "7.0", "7.", "7e0", "0.7E+1", "70e-1",
			"0x7", "0X07", "0o7", "0b111", "0_7",
		},
		"-7":                   {"-07", "-7.0"},
		"0":                    {"-0", "+0", "000"},
		"10":                   {"010", "0xA"},
		"1000":                 {"1_000", "1e3"},
		"18446744073709551616": {"018446744073709551616"},
		uuid: {
			strings.ToUpper(uuid), "{" + uuid + "}", "(" + uuid + ")", "-" + uuid + "0", "urn:uuid:" + uuid, "URN:UUID:" + bare,
			bare, "{" + bare + "}", "6ba7-b810-9dad-11d1-80b4-00c0-4fd4-30c8", "{6ba7b810-9dad11d1-80b400c0-4fd4-30c8}",
		},
	} {
		if got := spelling.Usual(usual); got != nil {
			t.Errorf("the usual %q gives %q", usual, got)
		}
		for _, other := range others {
			if got := spelling.Usual(other); !slices.Equal(got, []string{usual}) {
				t.Errorf("%q gives %q, want %q", other, got, usual)
			}
		}
	}
}

func TestOtherTextHasNoOtherSpelling(t *testing.T) {
	for _, text := range []string{"", " ", "+", ".", "e1", "Acme", "7a", "7.5", "14/2", "1e999999999", uuid[1:], "G" + uuid[1:]} {
		if got := spelling.Usual(text); got != nil {
			t.Errorf("%q gives %q", text, got)
		}
	}
}

func TestThirtyTwoDigitsAreAnIntegerAndAUUID(t *testing.T) {
	got := spelling.Usual(strings.Repeat("0", 31) + "7")
	if want := []string{"7", "00000000-0000-0000-0000-000000000007"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func aliasesOf(t *testing.T, ids ...string) []string {
	t.Helper()
	name, aliases, err := spelling.Names(t.Context(), spelling.Usual, func(ctx context.Context) (string, error) {
		var parts []string
		for _, id := range ids {
			parts = append(parts, spelling.Read(ctx, id))
		}
		return strings.Join(parts, ":"), nil
	})
	if name != strings.Join(ids, ":") || err != nil {
		t.Fatalf("the name is %q, %v", name, err)
	}
	return aliases
}

func TestANameHasAnAliasForEachMixtureOfSpellings(t *testing.T) {
	if got, want := aliasesOf(t, "01", "x", "02"), []string{"1:x:02", "01:x:2", "1:x:2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	got := aliasesOf(t, "01", "02", "03", "04", "05", "06", "07")
	if len(got) != 15 || got[14] != "1:2:3:4:5:6:7" {
		t.Errorf("got %q, want 15 that end with the usual one", got)
	}
}
