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
    steps:
      - uses: actions/checkout@v4
        with:
          # The merge commit, and the base branch as its first parent.
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.9"
      - run: |
          ./pants impact --since=HEAD^ --format=markdown :: > "$RUNNER_TEMP/impact.md"
          cat "$RUNNER_TEMP/impact.md" >> "$GITHUB_STEP_SUMMARY"
      # A fork's token cannot comment. The job's summary has the same text.
      - if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/impact.md"
      - if: always()
        uses: ./.github/actions/keep-logs

  build:
    uses: ./.github/workflows/waves.yml
    with:
      what: "--since=HEAD^ ::"
      flavors: ${{ vars.PINWHEEL_FLAVORS || 'all' }}
      # Never the releases' runner: code of a pull request could poison the store that it keeps.
      runner: ${{ vars.PINWHEEL_PULL_REQUEST_RUNNER || 'ubuntu-24.04' }}
      # A fork gets no login. Each of its images is then built whole by its own job.
      scratch-store: >-
        ${{ github.event.pull_request.head.repo.full_name == github.repository
        && vars.PINWHEEL_PULL_REQUEST_STORE || '' }}
    secrets: inherit
