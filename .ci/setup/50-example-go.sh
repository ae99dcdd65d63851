# Fills Go's module and build caches, so that the tests of examples/go only have to link.
CGO_ENABLED=0 go test -C examples/go -vet=off -c -o /dev/null .
