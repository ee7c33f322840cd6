# On a tag such as v0.2.0, builds a wheel and a plain binary for each platform, and drafts a release with them.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      # On Linux this builds in a container with an old glibc, so that the binary runs on older systems too.
      - uses: PyO3/maturin-action@v1
        with:
          args: --profile dist --out dist
          manylinux: 2_28
      - name: Try the wheel outside the checkout, and pack its binary
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          cp "$RUNNER_TEMP/venv/bin/canaryfuzz" LICENSE "$RUNNER_TEMP"
          cd "$RUNNER_TEMP"
          ./canaryfuzz run --dir "$(mktemp -d)" --max-calls 40 --json | jq -e '.findings > 0'
          mkdir assets
          cp "$GITHUB_WORKSPACE"/dist/*.whl assets
          tar -czf "assets/canaryfuzz-$GITHUB_REF_NAME-$(uname -s)-$(uname -m).tar.gz" canaryfuzz LICENSE
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.os }}
          path: ${{ runner.temp }}/assets
          if-no-files-found: error

  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum canaryfuzz-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes canaryfuzz-* SHA256SUMS
