# Dated images of SGLang's main branch. A day that leaves a component alone does not rebuild it.
name: Nightly

on:
  schedule:
    - cron: "0 9 * * *"
  workflow_dispatch:

concurrency: nightly

permissions:
  contents: read

jobs:
  source:
    # The bump builds the stages that install SGLang's requirements, to lock them again.
    runs-on: ${{ vars.PINWHEEL_RUNNER || 'ubuntu-24.04' }}
    environment: release
    timeout-minutes: 1440
    env:
      PANTS_PINWHEEL_FLAVORS: all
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
      # Once, so that every flavor and every rerun has the same commit, lock and date.
      - run: |
          ./pants bump --to=main 3rdparty/sglang >> "$GITHUB_STEP_SUMMARY"
          date -u +%Y%m%d > 3rdparty/sglang/date
      - uses: actions/upload-artifact@v4
        with:
          name: sglang
          path: |
            3rdparty/sglang
            docker/rocm.Dockerfile.lock

  images:
    needs: source
    runs-on: ${{ vars.PINWHEEL_RUNNER || 'ubuntu-24.04' }}
    environment: release
    timeout-minutes: 1440
    env:
      PANTS_PINWHEEL_FLAVORS: all
      PANTS_PINWHEEL_PUBLISH_REQUIRE_GPU: ${{ vars.PINWHEEL_PUBLISH_WITHOUT_GPU != 'true' }}
      PANTS_PINWHEEL_SHARED_STORE: ${{ vars.PINWHEEL_SHARED_STORE }}
      PANTS_PINWHEEL_SHARED_STORE_WRITE: "true"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: sglang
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
          PREFIX: ${{ vars.PINWHEEL_REGISTRY || 'docker.io' }}
          ROCM_USER: ${{ vars.ROCM_HUB_USER }}
          ROCM_TOKEN: ${{ secrets.ROCM_HUB_TOKEN }}
        run: |
          publish() {
            ./pants --pinwheel-nightly="$(cat 3rdparty/sglang/date)" --pinwheel-publish-keep-going \
              --pinwheel-publish-only="$PREFIX/$1" publish docker:sglang
          }
          publish lmsysorg || failed=1
          if [[ $ROCM_TOKEN ]]; then
            docker login --username "$ROCM_USER" --password-stdin <<< "$ROCM_TOKEN"
            publish rocm || failed=1
          fi
          exit "${failed:-0}"
      - name: Prune the runner's disk
        if: always()
        env:
          LIMIT: ${{ vars.PINWHEEL_STORE_SIZE || '500GB' }}
        run: ./pants store --older-than=14d --max-size="$LIMIT"
