# Images, wheels and the index of the SGLang release that the repository pins. Safe to run again.
name: Release

on:
  push:
    tags: ["v[0-9]+.*"]
  workflow_dispatch:
    inputs:
      flavor:
        description: Flavors, such as rocm10 or rocm720,rocm724
        default: all
        required: true
      dry-run:
        description: Only list what would be published
        type: boolean
        default: false

# A second release waits, so that none is cut off between its upload and its index.
concurrency: release

permissions:
  contents: read

jobs:
  publish:
    runs-on: ${{ vars.PINWHEEL_RUNNER || 'ubuntu-24.04' }}
    environment: release
    timeout-minutes: 1440
    env:
      PANTS_PINWHEEL_FLAVORS: ${{ inputs.flavor || 'all' }}
      PANTS_PINWHEEL_PUBLISH_DRY_RUN: ${{ inputs.dry-run || false }}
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
      - name: Check that the tag is the pinned release
        if: github.ref_type == 'tag'
        run: |
          pins=$(./pants pins 3rdparty/sglang)
          grep -Fx "SGL_BRANCH=$GITHUB_REF_NAME" <<< "$pins" || {
            echo "Run: ./pants bump --to=$GITHUB_REF_NAME 3rdparty/sglang, commit, and tag that."
            exit 1
          }
      - env:
          GITHUB_TOKEN: ${{ secrets.WHEELS_TOKEN }}
        run: ./pants publish docker:sglang docker:sglang-index
