# Pushing a tag such as v0.1.0, once scripts/test has passed on its commit, builds the release, tries it on both architectures, and drafts it on GitHub.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Compare the tag with the version in Cargo.toml
        run: diff <(echo "$GITHUB_REF_NAME") <(echo "v$(scripts/version)")
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with: { name: release, path: target/artifacts }
  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: release, path: artifacts }
      - uses: ./
        with: { release: artifacts, args: run raft }
      - run: scripts/test-release artifacts
  draft:
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { name: release, path: artifacts }
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes artifacts/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
