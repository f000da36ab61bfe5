# Pull requests that lock what is unlocked, move a pin, or update the locked packages.
name: Update

on:
  schedule:
    - cron: "0 6 * * 1"
  workflow_dispatch:
    inputs:
      task:
        description: What to do
        type: choice
        options: [lock, bump, update-packages]
      pin:
        description: For a bump, the pin's folder in 3rdparty
        default: mori-wheel
      to:
        description: For a bump, a tag, a branch, a commit, a version or latest
        default: latest

permissions:
  contents: read

jobs:
  propose:
    strategy:
      fail-fast: false
      max-parallel: 1
      matrix:
        task: ${{ fromJSON(inputs.task && format('["{0}"]', inputs.task) || '["lock", "bump", "update-packages"]') }}
    # Locking runs what has not been reviewed yet, so it stays off the releases' runner.
    runs-on: ${{ vars.PINWHEEL_PULL_REQUEST_RUNNER || 'ubuntu-24.04' }}
    environment: update
    timeout-minutes: 1440
    concurrency: update-${{ matrix.task }}-${{ inputs.pin }}
    env:
      TASK: ${{ matrix.task }}
      PIN: ${{ inputs.pin || 'mori-wheel' }}
      PANTS_PINWHEEL_FLAVORS: all
      PANTS_PINWHEEL_SHARED_STORE: ${{ vars.PINWHEEL_SHARED_STORE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
        with:
          store-user: ${{ vars.STORE_READER }}
          store-token: ${{ secrets.STORE_READ_TOKEN }}
      - env:
          TO: ${{ inputs.to || 'latest' }}
        run: |
          case $TASK in
            bump) ./pants bump --to="$TO" "3rdparty/$PIN" > "$RUNNER_TEMP/body.md" ;;
            lock) ./pants generate-lockfiles --resolve=pinwheel ;;
            update-packages) ./pants --pinwheel-update=all generate-lockfiles --resolve=pinwheel ;;
          esac
          [[ $TASK == bump ]] || ./pants impact --format=markdown :: > "$RUNNER_TEMP/body.md"
      # A pull request that the workflow's own token opens would start no check.
      - env:
          GH_TOKEN: ${{ secrets.UPDATE_TOKEN }}
        run: |
          git add 3rdparty docker
          git diff --cached --quiet && exit
          case $TASK in
            bump) title="Bump $PIN" branch=pinwheel/bump-$PIN ;;
            lock) title="Lock what is unlocked" branch=pinwheel/lock ;;
            *) title="Update the locked packages" branch=pinwheel/update-packages ;;
          esac
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' commit -m "$title"
          git -c credential.helper='!gh auth git-credential' push --force origin "HEAD:refs/heads/$branch"
          text=(--title "$title" --body-file "$RUNNER_TEMP/body.md")
          open=$(gh pr list --head "$branch" --json number --jq '.[0].number')
          if [[ $open ]]; then
            gh pr edit "$open" "${text[@]}"
          else
            gh pr create --head "$branch" "${text[@]}"
          fi
      - if: always()
        uses: ./.github/actions/keep-logs
