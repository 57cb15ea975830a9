# Copy this to .github/workflows/, and replace each `uses: ./` with the repository and commit that
# you take loopscope from: `uses: OWNER/loopscope@COMMIT`.
#
# The runner must be Linux on x86-64 or arm64, with passwordless sudo and a kernel with BTF. A job
# that has a `container:` needs `options: --privileged`. The action builds loopscope with Rust 1.95
# or later, unless it is given `binary`.
name: Event loop

on: pull_request

permissions:
  contents: read

jobs:
  loopscope:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: npm ci

      - name: No test blocks the loop
        uses: ./
        with:
          command: npm test
          budgets: --max-stall 100ms
          flags: --timeout 10m

      - name: The server is no slower than its baseline
        uses: ./
        with:
          command: node server.js
          load: npx autocannon --amount 5000 "http://127.0.0.1:$PORT/"
          baseline: loopscope-baseline.json
          junit: loopscope-junit-server.xml

      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: loopscope
          path: loopscope-junit*.xml
