// An empty setImmediate chain. One write every argv[2] passes shows its progress in /proc/PID/io.
const fs = require('node:fs');

const passesPerWrite = Number(process.argv[2]);
const sink = fs.openSync('/dev/null', 'w');
const byte = Buffer.alloc(1);
let passes = 0;

function pass() {
  if (++passes === passesPerWrite) {
    passes = 0;
    fs.writeSync(sink, byte);
  }
  setImmediate(pass);
}
pass();
