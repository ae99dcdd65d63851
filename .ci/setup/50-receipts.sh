# Two verifiers of receipts that are not ours: Go's note and tlog packages, and CCS's conformance checker.
CGO_ENABLED=0 go build -C tests/audit/goreceipt -buildvcs=false -o "$CALLGATE_TOOLS/bin/goreceipt" .

if [ ! -e "$CALLGATE_TOOLS/ccs/installed" ]; then
  python3 -m venv --clear "$CALLGATE_TOOLS/ccs"
  "$CALLGATE_TOOLS/ccs/bin/python" -m pip install --quiet --disable-pip-version-check \
    ccs-conformance-checker==1.4.2 jcs==0.2.1 cryptography==51.0.1
  touch "$CALLGATE_TOOLS/ccs/installed"
fi
