#!/bin/sh
# Installs the last commit from its source archive and from a clone, removes the sources, and uses
# what was installed. Then does the same with a repaired wheel.
set -eu
repo=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python=$(cd "$repo" && scripts/python-packages test torch wheel)
cd "$work"

make -s -C "$repo" dist BUILD="$work"
mkdir archive
tar -xzf mlpc-*.tar.gz -C archive --strip-components=1
git clone -q "file://$repo" clone
cp archive/examples/circle.c archive/tests/fixtures/v1/table.csv .

for source in archive clone; do
    prefix=$work/$source-prefix
    make -s -j"$(nproc)" -C $source install CUDA=0 CFLAGS=-O1 PREFIX="$prefix" DESTDIR="$work/stage"
    test ! -e "$prefix"
    mv "$work/stage$prefix" "$prefix"
    # This reuses the objects that were just compiled.
    [ $source = clone ] || CUDA=0 "$python" -m pip -q wheel --no-deps --no-build-isolation ./$source
    mv $source gone

    "$prefix/bin/mlpc" train table.csv --steps 20 --out $source-run 2>/dev/null | grep -q saved
    grep -q '^\.TH MLPC 1' "$prefix/share/man/man1/mlpc.1"
    if { nm -D --defined-only "$prefix/lib/libmlpc.so" && nm -g --defined-only "$prefix/lib/libmlpc.a"; } |
        awk 'NF == 3 && $3 !~ /^mlpc_/' | grep .; then
        echo "the libraries export more than mlpc_*" >&2
        exit 1
    fi

    export PKG_CONFIG_PATH="$prefix/lib/pkgconfig"
    # shellcheck disable=SC2046 # pkg-config prints several words
    cc -std=c99 -Wall -Werror circle.c $(pkg-config --cflags --libs mlpc) -o shared
    ./shared | grep -q inside
    # shellcheck disable=SC2046
    cc circle.c $(pkg-config --cflags --libs --static mlpc | sed 's/-lmlpc/-l:libmlpc.a/') -o static

    make -s -C gone uninstall PREFIX="$prefix"
    test -z "$(find "$prefix" ! -type d)"
    ./static | grep -q inside
    rm -rf gone
    echo "installed from the $source"
done

PATH=$(dirname "$python"):$PATH "$python" -m auditwheel repair mlpc-*.whl 2>repair.log ||
    { cat repair.log >&2 && exit 1; }
"$python" -m venv --without-pip venv
"$python" -m pip -q --python venv/bin/python install --no-deps wheelhouse/mlpc-*.whl
for file in venv/lib/*/site-packages/*; do
    case ${file##*/} in mlpc*) ;; *) echo "the wheel holds $file" >&2 && exit 1 ;; esac
done
# The dependencies are borrowed, to spare their download.
site='import sysconfig; print(sysconfig.get_path("platlib"))'
"$python" -c "$site" >"$(venv/bin/python -c "$site")/borrowed.pth"
env -i venv/bin/mlpc train table.csv --steps 20 --out wheel-run 2>/dev/null | grep -q saved
for first in mlpc torch; do env -i venv/bin/python "$repo/tests/programs/beside_torch.py" $first; done
echo "installed from a wheel"
