# Sourced by the scripts. Sets `root`, puts the programs in .tools on PATH, and defines `in_group`.

root=$(cd "$(dirname "$0")/.." && pwd)
for folder in bin minio/bin rclone/bin valkey/bin azurite/node_modules/.bin; do
    PATH="$PATH:$root/.tools/$folder"
done
export PATH
export UV_COMPILE_BYTECODE=1 # as pip does; else each test's child processes may compile botocore anew
unset PYTHONDONTWRITEBYTECODE # or each of them would compile warmfs anew
unset VIRTUAL_ENV # the project has its own, in .venv

if ! command -v uv >/dev/null; then
    echo "Installing uv into $root/.tools" >&2
    if python3 -m pip --version >/dev/null 2>&1; then
        python3 -m pip install --quiet --upgrade --target "$root/.tools" uv >&2
    elif python3 -m venv "$root/.tools/pip" >&2; then
        "$root/.tools/pip/bin/pip" install --quiet --upgrade --target "$root/.tools" uv >&2
    else
        echo "This needs uv, or Python 3.11 or later with pip (on Debian: apt-get install python3-pip)." >&2
        exit 1
    fi
fi

# in_group GROUP COMMAND...: runs a command with warmfs and one dependency group installed.
in_group() {
    group=$1
    shift
    uv run --project "$root" --no-default-groups --group "$group" -- "$@"
}
