name: Prepare a runner
description: Python for the launcher, and Docker's logins.

inputs:
  store-user:
    description: The user for the registry of the shared store.
  store-token:
    description: That user's token. Without one there is no login.
  hub-user:
    description: The user for Docker Hub.
  hub-token:
    description: That user's token. Without one there is no login.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.9"
    - shell: bash
      env:
        STORE_USER: ${{ inputs.store-user }}
        STORE_TOKEN: ${{ inputs.store-token }}
        HUB_USER: ${{ inputs.hub-user }}
        HUB_TOKEN: ${{ inputs.hub-token }}
      # The logins end with the job, also on a runner that is kept.
      run: |
        export DOCKER_CONFIG=$RUNNER_TEMP/docker
        echo "DOCKER_CONFIG=$DOCKER_CONFIG" >> "$GITHUB_ENV"
        if [[ $STORE_TOKEN ]]; then
          docker login --username "$STORE_USER" --password-stdin \
            "${PANTS_PINWHEEL_SHARED_STORE%%/*}" <<< "$STORE_TOKEN"
        fi
        if [[ $HUB_TOKEN ]]; then
          docker login --username "$HUB_USER" --password-stdin <<< "$HUB_TOKEN"
        fi
