#!/bin/sh
# obk for this bots folder. `obk up` writes this file; edits are lost.
python={{python}}
kit={{kit}}
fail() {
    # Never status 2: from a hook, that wakes or blocks the harness.
    echo "obk: $1; run \`python3 PATH/TO/obk.py up\` in the bots folder to fix this launcher" >&2
    exit 1
}
[ -x "$python" ] || python=$(command -v python3) || fail "its Python is gone and there is no python3 on PATH"
[ -f "$kit/obk.py" ] || fail "$kit/obk.py is gone"
# Importing, unlike running, caches bytecode: beside the kit if that can be written to.
cache=
[ -w "$kit" ] || cache=${XDG_CACHE_HOME:-$HOME/.cache}/obk
exec "$python" -I -S -X utf8 -X "pycache_prefix=$cache" \
    -c 'import gc, sys; gc.disable(); sys.path.append(sys.argv[1]); import obk
sys.exit(obk.from_launcher(sys.argv[2], sys.argv[3:]))' \
    "$kit" "$0" "$@"
