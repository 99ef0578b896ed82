version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocognit
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # Anyone can write a middleware for a third job system only if these two need no more.
        job-middlewares:
          files: ["**/middleware/asynq/*", "**/middleware/river/*", "**/joblock/*", "!$test"]
          deny:
            - pkg: github.com/queuedlock/qlock/internal/jobs
            - pkg: github.com/queuedlock/qlock/internal/lockopt
            - pkg: github.com/queuedlock/qlock/internal/session
            - pkg: github.com/queuedlock/qlock/internal/store
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    misspell:
      ignore-rules:
        - cancelled
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A deferred Close has nobody left to report to.
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(.*\)$'
      # Examples defer a release as users do.
      - linters: [errcheck]
        path: example\w*_test\.go
        source: '^\s*defer .*\.(Release|Resign)\(ctx\)$'
      # Test helpers take testing.TB first.
      - linters: [revive]
        path: _test\.go
        text: context-as-argument

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/queuedlock/qlock

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
