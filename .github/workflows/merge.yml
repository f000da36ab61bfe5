# Puts all that the main branch builds into the shared store, for pull requests and releases.
name: Merge

on:
  push:
    branches: [main]

# GitHub drops all but the last of the runs that wait. That one builds whatever the store lacks.
concurrency: merge

permissions:
  contents: read

jobs:
  build:
    if: vars.PINWHEEL_SHARED_STORE
    uses: ./.github/workflows/waves.yml
    with:
      what: "--all ::"
      flavors: ${{ vars.PINWHEEL_FLAVORS || 'all' }}
      runner: ${{ vars.PINWHEEL_RUNNER || 'ubuntu-24.04' }}
      environment: release
      writes-shared-store: true
    secrets: inherit
