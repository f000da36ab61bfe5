# Images, wheels and the index of the SGLang release that the repository pins. Safe to run again.
name: Release

on:
  push:
    tags: ["v[0-9]+.*"]
  workflow_dispatch:
    inputs:
      flavor:
        description: Flavors, such as rocm10 or rocm720,rocm724. By default, all
      dry-run:
        description: Only list what would be published
        type: boolean
        default: false

# Of the runs that wait in one group, GitHub keeps only the last. So each release has its own.
# They can run side by side: a tag and a wheel's name each go to one publisher.
concurrency: release-${{ github.ref }}-${{ inputs.flavor }}

permissions:
  contents: read

env:
  PANTS_PINWHEEL_FLAVORS: ${{ inputs.flavor || vars.PINWHEEL_FLAVORS || 'all' }}
  PANTS_PINWHEEL_PUBLISH_REQUIRE_GPU: ${{ vars.PINWHEEL_PUBLISH_WITHOUT_GPU != 'true' }}
  TARGETS: >-
    ${{ vars.PINWHEEL_IMAGES || 'docker:sglang tests/images:sglang' }}
    ${{ vars.PINWHEEL_INDEXES || 'docker:sglang-index' }}

jobs:
  # Before hours are spent on building.
  check:
    runs-on: ubuntu-24.04
    outputs:
      targets: ${{ steps.list.outputs.targets }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
        with:
          registry: ${{ vars.PINWHEEL_REGISTRY }}
      - name: Check that the tag is the pinned release
        if: github.ref_type == 'tag'
        run: |
          pins=$(./pants pins 3rdparty/sglang)
          grep -Fx "SGL_BRANCH=$GITHUB_REF_NAME" <<< "$pins" || {
            echo "Run: ./pants bump --to=$GITHUB_REF_NAME 3rdparty/sglang, commit, and tag that."
            exit 1
          }
      - id: list
        name: List what would be published
        run: |
          read -ra targets <<< "$TARGETS"
          ./pants --pinwheel-publish-dry-run publish "${targets[@]}"
          echo "targets=$TARGETS" >> "$GITHUB_OUTPUT"
      - if: always()
        uses: ./.github/actions/keep-logs

  build:
    needs: check
    if: vars.PINWHEEL_SHARED_STORE && !inputs.dry-run
    uses: ./.github/workflows/waves.yml
    with:
      what: --all ${{ needs.check.outputs.targets }}
      flavors: ${{ inputs.flavor || vars.PINWHEEL_FLAVORS || 'all' }}
      runner: ${{ vars.PINWHEEL_RUNNER || 'ubuntu-24.04' }}
      environment: release
      writes-shared-store: true
    secrets: inherit

  publish:
    needs: [check, build]
    if: ${{ !cancelled() && !contains(needs.*.result, 'failure') && !inputs.dry-run }}
    runs-on: ${{ vars.PINWHEEL_RUNNER || 'ubuntu-24.04' }}
    environment: release
    timeout-minutes: 1440
    env:
      PANTS_PINWHEEL_SHARED_STORE: ${{ vars.PINWHEEL_SHARED_STORE }}
      PANTS_PINWHEEL_SHARED_STORE_WRITE: "true"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
        with:
          store-user: ${{ vars.STORE_WRITER }}
          store-token: ${{ secrets.STORE_WRITE_TOKEN }}
          hub-user: ${{ vars.HUB_USER }}
          hub-token: ${{ secrets.HUB_TOKEN }}
          registry: ${{ vars.PINWHEEL_REGISTRY }}
          gpu-host: ${{ vars.PINWHEEL_GPU_HOST }}
          gpus: ${{ vars.PINWHEEL_GPUS }}
          sign-key: ${{ secrets.COSIGN_PRIVATE_KEY }}
      - env:
          GITHUB_TOKEN: ${{ secrets.WHEELS_TOKEN }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: |
          read -ra targets <<< "$TARGETS"
          ./pants publish "${targets[@]}"
      - name: Prune the runner's disk
        if: always()
        env:
          LIMIT: ${{ vars.PINWHEEL_STORE_SIZE || '500GB' }}
        run: ./pants store --older-than=14d --max-size="$LIMIT"
      - if: always()
        uses: ./.github/actions/keep-logs
