# Says what a pull request rebuilds, then builds and tests only that.
name: Pull request

on: pull_request

concurrency:
  group: pull-request-${{ github.event.number }}
  cancel-in-progress: true

permissions:
  contents: read

jobs:
  impact:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write
    outputs:
      matrix: ${{ steps.impact.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The merge commit, and the base branch as its first parent.
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.9"
      - id: impact
        run: |
          ./pants impact --since=HEAD^ --format=markdown :: > "$RUNNER_TEMP/impact.md"
          cat "$RUNNER_TEMP/impact.md" >> "$GITHUB_STEP_SUMMARY"
          matrix=$(./pants impact --since=HEAD^ --format=github ::)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      # A fork's token cannot comment. The job's summary has the same text.
      - if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/impact.md"

  build:
    needs: impact
    if: fromJSON(needs.impact.outputs.matrix).include[0]
    name: ${{ matrix.flavor }} ${{ matrix.arch }}
    # Never the releases' runner: code of a pull request could poison the store that it keeps.
    runs-on: ${{ vars.PINWHEEL_PULL_REQUEST_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 720
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.impact.outputs.matrix) }}
    env:
      PANTS_PINWHEEL_FLAVORS: all
      PANTS_PINWHEEL_SHARED_STORE: ${{ vars.PINWHEEL_SHARED_STORE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
        with:
          store-user: ${{ vars.STORE_READER }}
          store-token: ${{ secrets.STORE_READ_TOKEN }}
      - env:
          ADDRESSES: ${{ matrix.addresses }}
        run: |
          read -ra addresses <<< "$ADDRESSES"
          ./pants package test "${addresses[@]}"
