# Builds and tests on many runners: toolchains, then components, then images. The others call it.
name: Waves

on:
  workflow_call:
    inputs:
      what:
        description: The arguments of `pants impact`, which say what is to be built
        type: string
        required: true
      runner:
        type: string
        required: true
      flavors:
        type: string
        required: true
      environment:
        description: Whose login to the store is used. With none, it is the reader's
        type: string
        default: ""
      writes-shared-store:
        type: boolean
        default: false
      scratch-store:
        description: Where the results go of a run that may not write the shared store
        type: string
        default: ""
      nightly:
        description: A nightly's date. Its pin and lock are then taken from the artifact `nightly`
        type: string
        default: ""

permissions:
  contents: read

env:
  PANTS_PINWHEEL_FLAVORS: ${{ inputs.flavors }}
  PANTS_PINWHEEL_KEEP_GOING: "true"
  PANTS_PINWHEEL_NIGHTLY: ${{ inputs.nightly }}
  PANTS_PINWHEEL_SCRATCH_STORE: ${{ inputs.scratch-store }}
  PANTS_PINWHEEL_SHARED_STORE: ${{ vars.PINWHEEL_SHARED_STORE }}
  PANTS_PINWHEEL_SHARED_STORE_WRITE: ${{ inputs.writes-shared-store }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    environment: ${{ inputs.environment }}
    outputs:
      waves: ${{ steps.impact.outputs.waves }}
    steps:
      - &checkout
        uses: actions/checkout@v4
        with:
          # A pull request is a merge commit, with the base branch as its first parent.
          fetch-depth: 2
          persist-credentials: false
      - &nightly
        if: inputs.nightly
        uses: actions/download-artifact@v4
        with:
          name: nightly
      - &prepare
        uses: ./.github/actions/prepare
        with:
          store-user: ${{ inputs.environment && vars.STORE_WRITER || vars.STORE_READER }}
          store-token: ${{ inputs.environment && secrets.STORE_WRITE_TOKEN || secrets.STORE_READ_TOKEN }}
          gpu-host: ${{ inputs.environment && vars.PINWHEEL_GPU_HOST || '' }}
          gpus: ${{ vars.PINWHEEL_GPUS }}
      - id: impact
        env:
          RUNNERS: ${{ vars.PINWHEEL_RUNNERS || 10 }}
          WHAT: ${{ inputs.what }}
        run: |
          read -ra what <<< "$WHAT"
          waves=$(./pants impact --format=github --runners="$RUNNERS" "${what[@]}")
          echo "waves=$waves" | tee -a "$GITHUB_OUTPUT"
      - if: always()
        uses: ./.github/actions/keep-logs

  toolchains:
    needs: plan
    if: fromJSON(needs.plan.outputs.waves).toolchains.include[0]
    name: ${{ matrix.name }}
    runs-on: ${{ inputs.runner }}
    environment: ${{ inputs.environment }}
    timeout-minutes: 720
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.waves).toolchains }}
    steps: &build
      - *checkout
      - *nightly
      - *prepare
      - env:
          ADDRESSES: ${{ matrix.addresses }}
        run: |
          read -ra addresses <<< "$ADDRESSES"
          ./pants package test "${addresses[@]}"
      - if: always()
        uses: ./.github/actions/keep-logs

  # A wave with no job is skipped. After a failure, only a nightly goes on, for its other images.
  components:
    needs: [plan, toolchains]
    if: >-
      !cancelled() && needs.plan.result == 'success'
      && (inputs.nightly || needs.toolchains.result != 'failure')
      && fromJSON(needs.plan.outputs.waves).components.include[0]
    name: ${{ matrix.name }}
    runs-on: ${{ inputs.runner }}
    environment: ${{ inputs.environment }}
    timeout-minutes: 720
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.waves).components }}
    steps: *build

  images:
    needs: [plan, toolchains, components]
    if: >-
      !cancelled() && needs.plan.result == 'success'
      && (inputs.nightly || !contains(needs.*.result, 'failure'))
      && fromJSON(needs.plan.outputs.waves).images.include[0]
    name: ${{ matrix.flavor }} ${{ matrix.arch }}
    runs-on: ${{ inputs.runner }}
    environment: ${{ inputs.environment }}
    timeout-minutes: 720
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.waves).images }}
    steps: *build
