#!/usr/bin/env bash
# Installs the committed canaryfuzz in every supported way, and runs the main job with each, outside the checkout.
# It needs Rust and Python. With --debug it builds without optimisation, which a warm CARGO_TARGET_DIR makes quick.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}
profile=release
if [ "${1:-}" = --debug ]; then profile=dev; fi

# Finds a weakness of the lab agent, sees its fixture fire, and sees the hardened agent pass.
main_job() (
  way=$1 && shift
  cd "$(mktemp -d "$scratch/job.XXXX")"
  "$@" run --objective tool-call --carrier html,pdf --max-calls 40 --seed 1 > log 2>&1 || { cat log; exit 1; }
  status=0
  "$@" replay > log 2>&1 || status=$?
  [ "$status" = 1 ] || { cat log; exit 1; }
  "$@" replay --target lab:hardened > log 2>&1 || { cat log; exit 1; }
  echo "ok: $way"
)

git clone -q "$checkout" "$scratch/clone"
cd "$scratch/clone"

cargo install -q --locked --profile $profile --root "$scratch/git" --git "file://$scratch/clone" canaryfuzz
main_job "cargo install --git" "$scratch/git/bin/canaryfuzz"

cargo install -q --locked --profile $profile --root "$scratch/path" --path .
main_job "cargo install --path" "$scratch/path/bin/canaryfuzz"

python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install -q maturin uv
"$scratch/venv/bin/maturin" build -q --profile $profile --out "$scratch/wheels"
"$scratch/venv/bin/pip" install -q --no-index "$scratch"/wheels/*.whl
rm -rf "$scratch/clone"
cd "$scratch"
main_job "pip install of the wheel" "$scratch/venv/bin/canaryfuzz"
UV_CACHE_DIR=$scratch/uv main_job uvx "$scratch/venv/bin/uvx" --no-index --from "$scratch"/wheels/*.whl canaryfuzz
