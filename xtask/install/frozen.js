// Blocks its loop for 300 ms of every second, for ten minutes.
'use strict';

function holdTheLoop() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
}

setInterval(holdTheLoop, 1000);
setTimeout(() => process.exit(), 600000);
