name: boostbench gate
description: Run a suite, compare it with a committed baseline, and write the outcome to the job summary.

inputs:
  suite:
    description: A suite file, or a table together with `--target` in `arguments`.
    required: true
  baseline:
    description: The committed result directory to compare against. Its plug-ins are trusted.
    required: true
  arguments:
    description: Further options of `boostbench run`, separated by spaces, such as `--strict`.
    default: ""
  requirements:
    description: A requirements file with library versions and the packages that plug-ins import.
    default: ""

outputs:
  comment:
    description: The path of the gate's comment, in markdown.
    value: ${{ steps.gate.outputs.comment }}
  results:
    description: The path of the new result directory.
    value: ${{ steps.gate.outputs.results }}

runs:
  using: composite
  steps:
    - name: Install boostbench
      shell: bash
      env:
        REQUIREMENTS: ${{ inputs.requirements }}
      run: |
        if [ -n "$REQUIREMENTS" ]; then
          python -m pip install --quiet --requirement "$REQUIREMENTS" "$GITHUB_ACTION_PATH"
        else
          python -m pip install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
        fi

    # Any earlier cache is safe to restore: an entry is used only if its fit would be the same.
    - name: Restore the fit cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/boostbench-cache
        key: boostbench-${{ runner.os }}-${{ github.job }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: boostbench-${{ runner.os }}-${{ github.job }}-

    - name: Run the gate
      id: gate
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        BASELINE: ${{ inputs.baseline }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        comment="$RUNNER_TEMP/boostbench-comment.md"
        results="$RUNNER_TEMP/boostbench-results"
        printf 'comment=%s\nresults=%s\n' "$comment" "$results" >> "$GITHUB_OUTPUT"
        read -r -a arguments <<< "$ARGUMENTS"
        export BOOSTBENCH_CACHE="$RUNNER_TEMP/boostbench-cache"
        boostbench run "$SUITE" --against "$BASELINE" --trust --out "$results" "${arguments[@]}" \
          | tee "$comment" | tee -a "$GITHUB_STEP_SUMMARY"

    - name: Save the fit cache
      if: ${{ !cancelled() }}
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/boostbench-cache
        key: boostbench-${{ runner.os }}-${{ github.job }}-${{ github.run_id }}-${{ github.run_attempt }}
