name: Keep the logs
description: Uploads the log of each stage that the job has built, and that of Pants.

inputs:
  name:
    description: What sets this job apart from the others of its run.
    required: true

runs:
  using: composite
  steps:
    - uses: actions/upload-artifact@v4
      with:
        name: logs-${{ inputs.name }}-attempt-${{ github.run_attempt }}
        path: |
          .pants.d/pinwheel
          .pants.d/pants.log
        include-hidden-files: true
        if-no-files-found: ignore
