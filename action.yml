name: dethrone
description: Test leader election under network partitions, crashes and clock skew, and upload the report
branding: { icon: zap, color: purple }

inputs:
  args:
    description: What follows `dethrone`, such as `run workload.toml`.
    default: ""
  install-only:
    description: With `true`, dethrone is only put on the path, for later steps.
    default: "false"
  release:
    description: A URL or a directory with the files of a release. The default is the release in this action's repository.
    default: ""
  results:
    description: The directory to upload. Set it if `args` has `--results`.
    default: results
  artifact:
    description: The name of the upload. The default is unique, and begins with `dethrone-` and the job's id.
    default: ""

runs:
  using: composite
  steps:
    - name: Install dethrone and allow its sandbox
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/scripts/action/install"
      env:
        RELEASE: ${{ inputs.release }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
    - name: Run dethrone
      id: run
      if: inputs.install-only != 'true' || inputs.args != ''
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/scripts/action/run"
      env:
        ARGS: ${{ inputs.args }}
    - name: Upload the reports
      if: always() && steps.run.outputs.artifact != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact || steps.run.outputs.artifact }}
        path: |
          ${{ inputs.results }}
          !${{ inputs.results }}/latest
