name: Keep the logs
description: Uploads the log of each stage that the job has built, and that of Pants.

runs:
  using: composite
  steps:
    # The jobs of a matrix have one id, and each artifact of a run needs a name of its own.
    - id: name
      shell: bash
      run: echo "suffix=$(date -u +%H%M%S)-$RANDOM" >> "$GITHUB_OUTPUT"
    - uses: actions/upload-artifact@v4
      with:
        name: logs-${{ github.job }}-${{ steps.name.outputs.suffix }}
        path: |
          .pants.d/pinwheel
          .pants.d/pants.log
        include-hidden-files: true
        if-no-files-found: ignore
