# Copy to .github/workflows/kernels.yaml. docs/deployment.md explains it.
name: Kernel performance

on: [pull_request, merge_group]

permissions:
  contents: read

concurrency:
  group: kernels-${{ github.event.pull_request.number || github.ref }}
  cancel-in-progress: true

jobs:
  ab:
    # A fork's kernels must not run on your machine. Its job fails on one of GitHub's instead,
    # since a skipped job would count as passed. Add the label of your runners with devices.
    runs-on: >-
      ${{ github.event_name == 'pull_request' &&
      github.event.pull_request.head.repo.full_name != github.repository &&
      'ubuntu-latest' || fromJSON('["self-hosted", "linux"]') }}
    timeout-minutes: 60
    env:
      QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
    steps:
      - name: Refuse a fork
        if: runner.environment == 'github-hosted'
        run: |
          echo "::error::A fork is not measured. Review it, and push it to a branch of this repository."
          exit 1

      - uses: actions/checkout@v5
        with:
          # HEAD is the pull request merged into its base, and HEAD^1 is that base.
          # In a merge queue the base may be any number of commits back.
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
          persist-credentials: false

      - name: Measure the base and the pull request in turns
        # Needs `orchestrator` on the runner's PATH.
        run: |
          export ORCHESTRATOR_HOME="$RUNNER_TEMP/orchestrator"
          code=0
          orchestrator ab +suite=pr "base.rev=${QUEUE_BASE:-HEAD^1}" tracking=off \
            --markdown "$RUNNER_TEMP/kernels/summary.md" \
            --junit "$RUNNER_TEMP/kernels/junit.xml" \
            --html "$RUNNER_TEMP/kernels/report.html" || code=$?
          case $code in
            0) ;;
            1) echo "::error::A kernel is slower, wrong or broken. See the summary." ;;
            2) echo "::error::The command or a config is wrong. See the log." ;;
            *) echo "::error::No full answer, which is not a verdict on the change. See the summary." ;;
          esac
          exit "$code"

      - name: Post the summary
        if: always()
        run: |
          if [ -s "$RUNNER_TEMP/kernels/summary.md" ]; then
            cat "$RUNNER_TEMP/kernels/summary.md"
          else
            echo "**No verdict.** The comparison did not finish: see the job's log."
          fi >>"$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: kernels
          path: ${{ runner.temp }}/kernels
          if-no-files-found: ignore
