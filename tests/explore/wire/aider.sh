#!/bin/sh
# Usage: aider.sh FOLDER TASK [FLAG...]. Runs aider on the folder's files, and appends what it left there to DISK_LOG.
set -eu
cd "$1"
task=$2
shift 2
"$AIDER" --model openai/gpt-4o --no-git --yes-always --no-pretty --no-fancy-input --no-analytics --no-check-update \
  --no-show-release-notes --no-show-model-warnings --no-detect-urls --message "$task" "$@" ./* < /dev/null
find . -type f >> "$DISK_LOG"
