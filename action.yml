name: Pinwheel impact
description: Comments on a pull request with what it rebuilds, and gives that as a matrix.

inputs:
  file:
    description: A Dockerfile, a bake file, a compose file, or a folder of Dockerfiles.
    default: Dockerfile
  flags:
    description: More flags of `pinwheel impact`, quoted as for a shell.
    default: ""
  since:
    description: The revision to compare with. By default, what the pull request or push started from.
    default: ""
  comment:
    description: Whether to comment. That needs `pull-requests` to be writable.
    default: "true"
  token:
    description: The token that comments.
    default: ${{ github.token }}

outputs:
  matrix:
    description: For `strategy.matrix`. Each job has `file`, `target` and any `--matrix` values.
    value: ${{ steps.impact.outputs.matrix }}
  any:
    description: Whether the matrix has a job, as `true` or `false`.
    value: ${{ steps.impact.outputs.any }}

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/pinwheel"
        "$RUNNER_TEMP/pinwheel/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - id: impact
      shell: bash
      env:
        INPUT_FILE: ${{ inputs.file }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_SINCE: ${{ inputs.since }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_TOKEN: ${{ inputs.token }}
      # -I keeps the pull request's own files from being imported.
      run: '"$RUNNER_TEMP/pinwheel/bin/python" -I -m pinwheel.github_actions.impact'
