name: Pinwheel build and push
description: Builds and pushes an image, with the inputs and outputs of docker/build-push-action.

# A list has an entry on each line.
inputs:
  context:
    description: The context's folder, in the checkout.
    default: "."
  file:
    description: The Dockerfile.
    default: ""
  tags:
    description: The image's names.
    default: ""
  push:
    description: Whether to push it.
    default: "false"
  load:
    description: Whether to bring it into the engine, whatever the other outputs.
    default: "false"
  pull:
    description: Whether to pull every base again.
    default: "false"
  no-cache:
    description: Whether to run every step again.
    default: "false"
  no-cache-filters:
    description: Stages to run again.
    default: ""
  target:
    description: The stage to build.
    default: ""
  platforms:
    description: The platforms to build for.
    default: ""
  build-args:
    description: Build args, each as NAME=VALUE.
    default: ""
  build-contexts:
    description: Named contexts, each as NAME=VALUE.
    default: ""
  labels:
    description: Labels, each as NAME=VALUE.
    default: ""
  annotations:
    description: Annotations, each as for --annotation.
    default: ""
  outputs:
    description: Outputs, each as for --output.
    default: ""
  cache-from:
    description: Caches to read. A registry serves as the shared store.
    default: ""
  cache-to:
    description: Caches to write. With mode=max, a registry gets every stage.
    default: ""
  attests:
    description: Attestations, each as for --attest.
    default: ""
  provenance:
    description: As --provenance.
    default: ""
  sbom:
    description: As --sbom.
    default: ""
  secrets:
    description: Secrets, each as ID=VALUE. Put one of several lines in double quotes.
    default: ""
  secret-envs:
    description: Secrets, each as ID=VARIABLE.
    default: ""
  secret-files:
    description: Secrets, each as ID=FILE.
    default: ""
  ssh:
    description: SSH agents or keys, each as for --ssh.
    default: ""
  allow:
    description: What a RUN may ask for beyond its sandbox.
    default: ""
  add-hosts:
    description: Lines for /etc/hosts in each RUN, each as NAME:ADDRESS.
    default: ""
  network:
    description: The network of each RUN.
    default: ""
  shm-size:
    description: The size of /dev/shm in each RUN.
    default: ""
  ulimit:
    description: Limits of each RUN, each as NAME=SOFT:HARD.
    default: ""
  cgroup-parent:
    description: The control group of each RUN.
    default: ""
  builder:
    description: A buildx builder. The default is the engine's own, which is faster.
    default: ""
  call:
    description: A method such as `check`, which buildx answers in place of a build.
    default: ""
  github-token:
    description: Not used, since the context is the checkout.
    default: ""
  flags:
    description: More flags of `pinwheel build`, quoted as for a shell.
    default: ""

outputs:
  imageid:
    description: What Docker knows the image by.
    value: ${{ steps.build.outputs.imageid }}
  digest:
    description: The digest of its manifest or its index.
    value: ${{ steps.build.outputs.digest }}
  metadata:
    description: What --metadata-file gives.
    value: ${{ steps.build.outputs.metadata }}

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/pinwheel"
        "$RUNNER_TEMP/pinwheel/bin/pip" install --quiet "$GITHUB_ACTION_PATH/.."
    - id: build
      shell: bash
      env:
        INPUTS: ${{ toJSON(inputs) }}
      # -I keeps the checkout's own files from being imported. With exec, a cancelled job ends it.
      run: exec "$RUNNER_TEMP/pinwheel/bin/python" -I -m pinwheel.github_actions.build_push
