# Dated images of SGLang's main branch. A day that leaves a component alone does not rebuild it.
#
# Nobody has reviewed that code. So it has its own runners, logins and store, and can write nothing
# that a release reads.
name: Nightly

on:
  schedule:
    - cron: "0 9 * * *"
  workflow_dispatch:

concurrency: nightly

permissions:
  contents: read

env:
  PANTS_PINWHEEL_FLAVORS: ${{ vars.PINWHEEL_FLAVORS || 'all' }}
  PANTS_PINWHEEL_SCRATCH_STORE: ${{ vars.PINWHEEL_NIGHTLY_STORE }}
  PANTS_PINWHEEL_SHARED_STORE: ${{ vars.PINWHEEL_SHARED_STORE }}

jobs:
  source:
    # The bump builds the stages that install SGLang's requirements, to lock them again.
    runs-on: ${{ vars.PINWHEEL_NIGHTLY_RUNNER || 'ubuntu-24.04' }}
    environment: nightly
    timeout-minutes: 1440
    env:
      PIN: 3rdparty/${{ vars.PINWHEEL_NIGHTLY_PIN || 'sglang' }}
    outputs:
      date: ${{ steps.bump.outputs.date }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
        with:
          store-user: ${{ vars.STORE_WRITER }}
          store-token: ${{ secrets.STORE_WRITE_TOKEN }}
      # Once, so that every flavor and every rerun has the same commit, lock and date.
      - id: bump
        env:
          TO: ${{ vars.PINWHEEL_NIGHTLY_REF || 'main' }}
        run: |
          ./pants bump --to="$TO" "$PIN" >> "$GITHUB_STEP_SUMMARY"
          date -u +date=%Y%m%d >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: nightly
          path: |
            ${{ env.PIN }}
            docker/rocm.Dockerfile.lock
      - if: always()
        uses: ./.github/actions/keep-logs

  build:
    needs: source
    if: vars.PINWHEEL_NIGHTLY_STORE
    uses: ./.github/workflows/waves.yml
    with:
      what: --all ${{ vars.PINWHEEL_IMAGES || 'docker:sglang tests/images:sglang' }}
      flavors: ${{ vars.PINWHEEL_FLAVORS || 'all' }}
      runner: ${{ vars.PINWHEEL_NIGHTLY_RUNNER || 'ubuntu-24.04' }}
      environment: nightly
      scratch-store: ${{ vars.PINWHEEL_NIGHTLY_STORE }}
      nightly: ${{ needs.source.outputs.date }}
    secrets: inherit

  publish:
    needs: [source, build]
    if: ${{ !cancelled() && needs.source.result == 'success' }}
    runs-on: ${{ vars.PINWHEEL_NIGHTLY_RUNNER || 'ubuntu-24.04' }}
    environment: nightly
    timeout-minutes: 1440
    env:
      PANTS_PINWHEEL_NIGHTLY: ${{ needs.source.outputs.date }}
      PANTS_PINWHEEL_PUBLISH_REQUIRE_GPU: ${{ vars.PINWHEEL_PUBLISH_WITHOUT_GPU != 'true' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: nightly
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
      # Docker keeps one login for each registry, and the two organisations have one each.
      - env:
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
          IMAGES: ${{ vars.PINWHEEL_IMAGES || 'docker:sglang' }}
          PREFIX: ${{ vars.PINWHEEL_REGISTRY || 'docker.io' }}
          ROCM_USER: ${{ vars.ROCM_HUB_USER }}
          ROCM_TOKEN: ${{ secrets.ROCM_HUB_TOKEN }}
        run: |
          read -ra images <<< "$IMAGES"
          publish() {
            ./pants --pinwheel-publish-keep-going --pinwheel-publish-only="$PREFIX/$1" \
              publish "${images[@]}"
          }
          publish lmsysorg || failed=1
          if [[ $ROCM_TOKEN ]]; then
            docker login --username "$ROCM_USER" --password-stdin "${PREFIX%%/*}" <<< "$ROCM_TOKEN"
            publish rocm || failed=1
          fi
          exit "${failed:-0}"
      - name: Prune the runner's disk
        if: always()
        env:
          LIMIT: ${{ vars.PINWHEEL_STORE_SIZE || '500GB' }}
        run: ./pants store --older-than=14d --max-size="$LIMIT"
      - if: always()
        uses: ./.github/actions/keep-logs
