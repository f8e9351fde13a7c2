# `buf generate` makes the stubs for the Go and TypeScript examples. Keep the plugins that you need.
# Python's stubs are committed, and `./dev generate` makes them.
version: v2
clean: true
plugins:
  - local: protoc-gen-go
    out: examples/go/gen
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: examples/go/gen
    opt: paths=source_relative
  - local: examples/typescript/node_modules/.bin/protoc-gen-es
    out: examples/typescript/gen
    opt: [target=ts, import_extension=js]
