# Pinwheel's own tests, on each generation of Pants.
name: CI

on:
  push:
    branches: [main]
  pull_request:
    paths: [".ci/**", "3rdparty/python/**", "build-support/**", "src/python/**", "tests/**"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests start private engines, which needs root on Debian and a volume for their layers.
    container:
      image: python:3.9-bookworm
      options: --privileged --volume /tmp --volume /cache
    strategy:
      fail-fast: false
      matrix:
        pants: ["2.17.1", "2.32.0", "2.33.0"]
    env:
      PINWHEEL_CACHE: /cache
      VERSION: ${{ matrix.pants }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - if: matrix.pants != '2.17.1'
        name: Make a command for that Pants
        run: |
          launcher=https://github.com/pantsbuild/scie-pants/releases/latest/download
          curl -fsSL -o /cache/scie-pants "$launcher/scie-pants-linux-x86_64"
          pip install --quiet tomlkit
          plugins=$(python -c 'import tomlkit; print(tomlkit.load(open("pyproject.toml")).unwrap()["project"]["dependencies"])')
          cat > /cache/pants <<EOF
          #!/bin/sh
          export PANTS_VERSION=$VERSION PANTS_PLUGINS="+$plugins"
          exec /cache/scie-pants "\$@"
          EOF
          chmod +x /cache/pants /cache/scie-pants
          echo PINWHEEL_TEST_PANTS=/cache/pants >> "$GITHUB_ENV"
      - run: .ci/run
      - if: always()
        uses: ./.github/actions/keep-logs
