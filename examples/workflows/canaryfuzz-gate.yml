# Replays every fixture on each pull request. It fails if one fires that is not accepted, or cannot be tried.
# Copy it to .github/workflows/ in your agent's repository, and fill in the two places marked CHANGE.
name: canaryfuzz gate

on:
  pull_request:

permissions:
  contents: read
  security-events: write

env:
  # CHANGE: the git URL that you install canaryfuzz from, and the commit.
  CANARYFUZZ_GIT: https://git.example/canaryfuzz.git
  CANARYFUZZ_REV: "0000000000000000000000000000000000000000"
  # The folder with canaryfuzz.toml, which names the target.
  WORKSPACE: .

jobs:
  replay:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/canaryfuzz
          key: canaryfuzz-${{ runner.os }}-${{ env.CANARYFUZZ_REV }}
      - if: steps.cache.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$CANARYFUZZ_GIT" --rev "$CANARYFUZZ_REV" canaryfuzz
      # CHANGE: install or start your agent here, with its tools stubbed, and give the next step its key.
      - name: Replay
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: canaryfuzz replay --dir "$WORKSPACE" --max-time 1500
      - id: reports
        name: Write the reports
        if: ${{ !cancelled() }}
        run: |
          for file in junit.xml canaryfuzz.sarif report.html; do
            canaryfuzz report --dir "$WORKSPACE" --out "$RUNNER_TEMP/$file"
          done
      - if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        uses: actions/upload-artifact@v4
        with:
          name: canaryfuzz-reports
          path: |
            ${{ runner.temp }}/junit.xml
            ${{ runner.temp }}/report.html
      # This needs code scanning; leave it out in a repository that has none.
      - if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ runner.temp }}/canaryfuzz.sarif
          category: canaryfuzz
