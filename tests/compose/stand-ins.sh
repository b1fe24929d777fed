#!/usr/bin/env bash
# Run a command beside a private Docker engine whose two base images are stand-ins made from Debian's packages:
#
#   sudo tests/compose/stand-ins.sh make compose-check
#
# It is for a Debian machine that reaches packages but no image registry, and needs docker.io, iptables,
# debootstrap, and Compose 2 or later. The engine has its own namespaces, so the network outside is untouched.
set -euo pipefail
project=$(realpath "$(dirname "$0")/../..")
cache=${STAND_INS:-$project/build/stand-ins}

make_python() { # Debian's Python, with what the Dockerfile installs as local repositories
    [[ -e $cache/base/usr/bin/python3 ]] ||
        debootstrap --variant=minbase --include=python3,python3-venv bookworm "$cache/base"
    local root=$cache/python
    rm -rf "$root" && cp -a "$cache/base" "$root" && rm -f "$root"/var/cache/apt/archives/*.deb
    ln -s python3 "$root/usr/bin/python"
    mkdir "$root/debs"
    (
        cd "$root/debs" && chroot "$root" sh -c 'apt-get update -qq && cd /debs && apt-get download -qq tini'
        { dpkg-deb --field tini*.deb; echo "Filename: ./$(echo tini*.deb)"; } > Packages
        { echo "Size: $(stat -c %s tini*.deb)"; echo "SHA256: $(sha256sum tini*.deb | cut -c-64)"; } >> Packages
    )
    echo 'deb [trusted=yes] file:/debs ./' > "$root/etc/apt/sources.list"
    printf '[global]\nno-index = true\nfind-links = /wheels\n' > "$root/etc/pip.conf"
    python3 -m pip download --quiet --dest "$root/wheels" --constraint "$project/constraints.txt" \
        setuptools "$project[postgres]"
    tar -C "$root" -cf "$cache/python.tar" . && rm -rf "$root"
}

make_postgres() { # Debian's PostgreSQL, behind the part of the real image's contract that Compose uses
    local root=$cache/postgres
    rm -rf "$root" && cp -a "$cache/base" "$root" && rm -f "$root"/var/cache/apt/archives/*.deb
    chroot "$root" sh -c 'apt-get update -qq && apt-get install -qq --download-only --no-install-recommends postgresql'
    rm -f "$root"/var/cache/apt/archives/{libllvm,libz3,libperl,perl,locales}*.deb
    for package in "$root"/var/cache/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -C "$root" --keep-directory-symlink -x && rm "$package"
    done
    chroot "$root" useradd --system postgres
    cat > "$root/entrypoint" <<'END'
#!/bin/bash -e
as_postgres=(setpriv --reuid postgres --regid postgres --clear-groups)
install -d -o postgres -m 700 "$PGDATA" /run/postgresql
if [[ ! -s $PGDATA/PG_VERSION ]]; then
    install -o postgres -m 600 "$POSTGRES_PASSWORD_FILE" /tmp/password
    "${as_postgres[@]}" initdb -E UTF8 --username "$POSTGRES_USER" --pwfile /tmp/password
    echo "CREATE DATABASE $POSTGRES_USER" | "${as_postgres[@]}" postgres --single postgres
    echo 'host all all all scram-sha-256' >> "$PGDATA/pg_hba.conf"
fi
exec "${as_postgres[@]}" postgres -c 'listen_addresses=*' -c jit=off
END
    chmod +x "$root/entrypoint"
    tar -C "$root" -cf "$cache/postgres.tar" . && rm -rf "$root"
}

if [[ ${1:?give a command to run} != --inside ]]; then
    mkdir -p "$cache"
    [[ -e $cache/python.tar ]] || make_python
    [[ -e $cache/postgres.tar ]] || make_postgres
    exec flock "$cache" unshare --net --mount --pid --fork --kill-child --mount-proc "$0" --inside "$@"
fi
shift

ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/legacy && ln -s "$(command -v iptables-legacy)" /run/legacy/iptables
echo '{}' > /run/daemon.json
export DOCKER_HOST=unix:///run/docker.sock DOCKER_BUILDKIT=0
PATH=/run/legacy:$PATH dockerd --config-file /run/daemon.json --data-root "$cache/engine" \
    --cgroup-parent fairgrant-stand-ins &> "$cache/engine.log" &
engine=$!
trap 'kill $engine; wait $engine; find /sys/fs/cgroup -type d -name fairgrant-stand-ins -delete || true' EXIT
until docker info &> /dev/null; do
    kill -0 $engine || { tail "$cache/engine.log"; exit 1; }
    sleep 1
done

python_image=$(sed -n 's/^ARG PYTHON_IMAGE=//p' "$project/Dockerfile")
postgres_image=$(grep -o 'postgres:[0-9].*' "$project/docker-compose.yml")
docker image inspect "$python_image" &> /dev/null ||
    docker import -c 'ENV PATH=/usr/sbin:/usr/bin' "$cache/python.tar" "$python_image"
docker image inspect "$postgres_image" &> /dev/null ||
    docker build --tag "$postgres_image" - << END
FROM $(docker import "$cache/postgres.tar")
ENV PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin PGDATA=/var/lib/postgresql/data
STOPSIGNAL SIGINT
ENTRYPOINT ["/entrypoint"]
END
"$@"
