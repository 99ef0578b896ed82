package dedupe

import _ "github.com/maypok86/otter/v2"
