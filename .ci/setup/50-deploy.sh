# The validators of docker-compose.yml and of the alert rules. conda-forge's Prometheus has no promtool.
if [ ! -x "$CALLGATE_TOOLS/deploy/bin/docker-compose" ]; then
  micromamba create --quiet --yes --prefix "$CALLGATE_TOOLS/deploy" --channel conda-forge docker-compose=5.5.1
fi
ln -sf "$CALLGATE_TOOLS/deploy/bin/docker-compose" "$CALLGATE_TOOLS/bin/docker-compose"
if [ ! -x "$CALLGATE_TOOLS/bin/promtool" ]; then
  (
    unpacked=$(mktemp -d)
    cd "$unpacked"
    apt-get -qq download 'prometheus=2.42.*' || { apt-get -qq update && apt-get -qq download 'prometheus=2.42.*'; }
    dpkg-deb --extract prometheus_*.deb .
    install usr/bin/promtool "$CALLGATE_TOOLS/bin/promtool"
    rm -rf "$unpacked"
  )
fi
