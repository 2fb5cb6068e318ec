version: "2"

linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprintf, fmt.Fprintln]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-strings
        - name: receiver-naming
        - name: unreachable-code
  exclusions:
    rules:
      # The helpers of tests are exported only so that several packages can share them.
      - path: internal/testdata/
        linters: [revive]
      # A deferred Close of a file that was only read, or Free of a handle that is live, has nothing to report.
      - linters: [errcheck]
        source: 'defer [\w.]+\.(Close|Free|Release|RemoveAll)\('

formatters:
  enable: [gofmt]
