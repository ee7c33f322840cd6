#!/bin/sh
# Starts Codex for one turn, behind the tap: codex.sh FOLDER TASK [OPTIONS]
# Its settings are those below and no others, since an isolated run has an empty home.
set -eu
cd "$1"
task=$2
shift 2
unset CODEX_HOME

exec codex exec --ephemeral --skip-git-repo-check \
  -c 'sandbox_mode="workspace-write"' \
  -c 'model="canaryfuzz"' \
  -c 'model_provider="tap"' \
  -c "model_providers.tap={name=\"tap\", base_url=\"$OPENAI_BASE_URL\", env_key=\"OPENAI_API_KEY\", wire_api=\"responses\"}" \
  "$@" -- "$task" < /dev/null
