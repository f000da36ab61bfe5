# The tests that are too slow for each change. See CONTRIBUTING.md.
name: Long matrix

on:
  schedule:
    - cron: "17 3 * * 6"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    # It needs more disk than GitHub's own runners have.
    runs-on: ${{ vars.PINWHEEL_PULL_REQUEST_RUNNER }}
    if: vars.PINWHEEL_PULL_REQUEST_RUNNER
    timeout-minutes: 360
    # The tests start private engines, which needs root on Debian and a volume for their layers.
    container:
      image: python:3.9-bookworm
      options: --privileged --volume /tmp --volume /cache
    strategy:
      fail-fast: false
      matrix:
        store: [containerd, classic]
    env:
      PINWHEEL_CACHE: /cache
      PINWHEEL_FULL_REHEARSAL: "1"
      PINWHEEL_TEST_IMAGE_STORE: ${{ matrix.store }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ./pants test --no-timeouts tests:integration
      - if: always()
        uses: ./.github/actions/keep-logs
