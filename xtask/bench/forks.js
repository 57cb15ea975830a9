// A shell that runs /bin/true again and again, and writes once for each. This prints the shell's pid.
const { spawn } = require('node:child_process');

const script = `while [ -d /proc/${process.pid} ]; do /bin/true; echo; done`;
console.log(String(spawn('bash', ['-c', script], { stdio: 'ignore' }).pid));
