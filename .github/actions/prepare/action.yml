name: Prepare a runner
description: Python for the launcher, Docker's logins, and the settings that a repository may have.

inputs:
  store-user:
    description: The user for the registry of the shared store.
  store-token:
    description: That user's token. Without one there is no login.
  hub-user:
    description: The user for `registry`, or else for Docker Hub.
  hub-token:
    description: That user's token. Without one there is no login.
  gpu-host:
    description: The Docker host that runs image tests, such as ssh://gpu-1.
  gpus:
    description: What that host has, such as gfx942.
  registry:
    description: A registry and namespace of your own, in place of upstream's.
  sign-key:
    description: cosign's private key. Without one, nothing is signed.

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
        REGISTRY: ${{ inputs.registry }}
      # The logins end with the job, also on a runner that is kept.
      run: |
        export DOCKER_CONFIG=$RUNNER_TEMP/docker
        echo "DOCKER_CONFIG=$DOCKER_CONFIG" >> "$GITHUB_ENV"
        if [[ $STORE_TOKEN ]]; then
          docker login --username "$STORE_USER" --password-stdin \
            "${PANTS_PINWHEEL_SHARED_STORE%%/*}" <<< "$STORE_TOKEN"
        fi
        if [[ $HUB_TOKEN ]]; then
          docker login --username "$HUB_USER" --password-stdin \
            ${REGISTRY:+"${REGISTRY%%/*}"} <<< "$HUB_TOKEN"
        fi
    - if: inputs.sign-key
      uses: sigstore/cosign-installer@v4.0.0
    - shell: bash
      env:
        GPU_HOST: ${{ inputs.gpu-host }}
        GPUS: ${{ inputs.gpus }}
        REGISTRY: ${{ inputs.registry }}
        SIGN_KEY: ${{ inputs.sign-key }}
      # Pants refuses some of these when they are empty, so only those that are given are set.
      run: |
        umask 077
        {
          if [[ $GPU_HOST ]]; then
            echo "PANTS_PINWHEEL_TEST_HOST=$GPU_HOST"
            echo "PANTS_PINWHEEL_TEST_HOST_GPUS=$GPUS"
          fi
          if [[ $REGISTRY ]]; then
            echo "PANTS_PINWHEEL_REGISTRIES=$REGISTRY"
          fi
          if [[ $SIGN_KEY ]]; then
            printf '%s\n' "$SIGN_KEY" > "$RUNNER_TEMP/cosign.key"
            echo "PANTS_PINWHEEL_PUBLISH_SIGN_KEY=$RUNNER_TEMP/cosign.key"
          fi
        } >> "$GITHUB_ENV"
