name: loopscope check
description: Fails a change that blocks the event loop, and points at the line.

inputs:
  command:
    description: The shell command to check, such as `npm test`. With `load`, it starts the server.
    required: true
  budgets:
    description: Budget flags, such as `--max-stall 100ms --no-sync-io`.
  config:
    description: A file of budgets, in place of `loopscope.toml`.
  baseline:
    description: A file from `--save-baseline` to compare with.
  load:
    description: A shell command that drives the server, with `$PORT` set.
  flags:
    description: More flags of `loopscope check`. Quotes group words, and nothing is expanded.
  junit:
    description: Where to write JUnit XML, or empty for nowhere.
    default: loopscope-junit.xml
  binary:
    description: A loopscope to run. Without it, cargo builds the one that comes with this action.
  working-directory:
    description: Where to run. The other inputs' paths start here.
    default: .

runs:
  using: composite
  steps:
    # Inputs go through the environment. In the text of a script they would be run as code.
    - shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: bash "$GITHUB_ACTION_PATH/deploy/ci/action.sh"
      env:
        LOOPSCOPE_INPUT_COMMAND: ${{ inputs.command }}
        LOOPSCOPE_INPUT_BUDGETS: ${{ inputs.budgets }}
        LOOPSCOPE_INPUT_CONFIG: ${{ inputs.config }}
        LOOPSCOPE_INPUT_BASELINE: ${{ inputs.baseline }}
        LOOPSCOPE_INPUT_LOAD: ${{ inputs.load }}
        LOOPSCOPE_INPUT_FLAGS: ${{ inputs.flags }}
        LOOPSCOPE_INPUT_JUNIT: ${{ inputs.junit }}
        LOOPSCOPE_INPUT_BINARY: ${{ inputs.binary }}
