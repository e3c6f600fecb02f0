# Pushing a tag such as v0.1.0 builds the release, tries it on both architectures, and drafts it on GitHub. The tests with
# real systems need Debian's packages, which these runners lack, so run the whole of scripts/test before you tag.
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
      - name: Run the tests that need no real system
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          scripts/test --fast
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
