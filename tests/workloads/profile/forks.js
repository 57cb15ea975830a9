// `storm MS` has a shell run /bin/true again and again, and answers with how often it did.
'use strict';

const { execFile } = require('node:child_process');
const { promisify } = require('node:util');
const { serve } = require('../protocol.js');

const SCRIPT = 'for ((end = ${EPOCHREALTIME/./} + $0 * 1000; ${EPOCHREALTIME/./} < end; n++)); do /bin/true; done; echo $n';

serve({
  storm: async (ms) => ({ execs: Number((await promisify(execFile)('bash', ['-c', SCRIPT, ms])).stdout) }),
});
