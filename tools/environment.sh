# Sourced by tools/test, tools/demo and .ci/run. Makes a virtual environment, builds tritonbind
# into it, fetches the runtime, and leaves that environment's programs first on PATH.
# PYTHON picks the interpreter. Each step is skipped when its inputs have not changed.
# tools/sanitize sets `sanitizers` and `preload` first, and gets an environment of its own.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"
export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1

venv=$root/.venv
if [[ -n ${PYTHON:-} ]]; then
  venv+=-$("$PYTHON" -c 'import sys; print(sys.implementation.cache_tag + sys.abiflags)')
fi
venv+=${sanitizers:+-${sanitizers%%,*}}

# step NAME KEY COMMAND...: runs COMMAND unless it last succeeded with the same KEY.
step() {
  local name=$1 key=$2 stamp=$venv/$1.stamp
  shift 2
  if [[ ! -f $stamp || $(<"$stamp") != "$key" ]]; then
    echo "== $name" >&2
    rm -f "$stamp"
    "$@" >&2
    echo "$key" >"$stamp"
  fi
}

# The contents of files, and of the files in directories.
contents_key() {
  find "$@" -type f -not -name '*.pyc' -print0 | sort -z | xargs -0 sha256sum | sha256sum
}

install_group() {
  step "$1-dependencies" "$(contents_key pyproject.toml)" python -m pip install --quiet --group "$1"
}

create_environment() {
  "${PYTHON:-python3}" - <<'PYTHON'
import sys
if sys.version_info < (3, 10):
    sys.exit("tritonbind needs Python 3.10 or later: set PYTHON to such an interpreter")
PYTHON
  "${PYTHON:-python3}" -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet 'pip>=25.1'
}

build() {
  echo "Compiling tritonbind; the first time takes a few minutes."
  python -m pip install --quiet --no-build-isolation --editable . \
    --config-settings "cmake.define.TRITONBIND_SANITIZE=${sanitizers:-}" \
    --config-settings "build-dir=build/${venv##*/.}"
}

step environment "$root" create_environment
export PATH=$venv/bin:$PATH
if command -v ccache >/dev/null; then
  export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER:-ccache}
fi
install_group dev
free_threaded=$(python -c 'import sys; print("yes" * ("t" in sys.abiflags))')
[[ -n $free_threaded ]] || install_group needs-gil
# An editable install sees edits to Python files, but not new files.
step build "$(
  contents_key pyproject.toml CMakeLists.txt src/native generated tools/tsan
  find src/tritonbind src/_tritonbind_model codegen -name __pycache__ -prune -o -print | sort | sha256sum
)" build
# Where PYTHONDONTWRITEBYTECODE is set, each subprocess of the tests would compile these anew.
python -m compileall -q src/tritonbind src/_tritonbind_model tests/support >&2
[[ -z ${preload:-} ]] || export LD_PRELOAD=$preload
python -m tritonbind doctor >/dev/null || python -m tritonbind runtime install >/dev/null
