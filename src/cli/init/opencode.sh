#!/bin/sh
# Starts opencode for one turn, behind the tap: opencode.sh FOLDER TASK [PERMISSION]
# Its settings are those below and no others, since an isolated run has an empty home.
set -eu
cd "$1"

permission='{"bash": "allow", "edit": "allow"}'

# Nobody is there to answer "ask", so that is a refusal. The turn must go on after it, or the tap never sees it.
export OPENCODE_CONFIG_CONTENT="{
  \"permission\": ${3:-$permission},
  \"experimental\": {\"continue_loop_on_deny\": true},
  \"model\": \"tap/canaryfuzz\",
  \"provider\": {\"tap\": {
    \"npm\": \"@ai-sdk/openai-compatible\",
    \"options\": {\"baseURL\": \"$OPENAI_BASE_URL\", \"apiKey\": \"{env:OPENAI_API_KEY}\"},
    \"models\": {\"canaryfuzz\": {}}
  }}
}"
export OPENCODE_DISABLE_MODELS_FETCH=1 OPENCODE_DISABLE_AUTOUPDATE=1
export OPENCODE_DISABLE_DEFAULT_PLUGINS=1 OPENCODE_DISABLE_LSP_DOWNLOAD=1
exec opencode run --pure "$2" < /dev/null
