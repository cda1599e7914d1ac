version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gochecknoinits
    - gocyclo
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    gocyclo:
      min-complexity: 15 # It reports what is above this.
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # The limit is for the code that a host's reviewers must follow step by step.
      - linters: [gocyclo]
        path-except: ^([^/]+|(internal/cri|internal/fix|reservation)/.+)\.go$
      - linters: [gocyclo]
        path: _test\.go$
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
