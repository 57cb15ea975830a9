// A service with one of each fault that a dashboard shows.
'use strict';

const fs = require('node:fs');
const { measure, serve, sleep } = require('./protocol');

function waitForLock(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms); // blocks
}

function reschedule() {
  setImmediate(reschedule);
}

serve({
  async block(ms) {
    await sleep(20);
    return measure(() => waitForLock(Number(ms)));
  },

  usePool() {
    setInterval(() => fs.stat(__filename, () => {}), 5);
  },

  collect() {
    require('node:v8').setFlagsFromString('--expose-gc');
    require('node:vm').runInNewContext('gc')();
  },

  spin: reschedule,
});
