// Works for 100 ms, sleeps for 900 ms inside a callback, and exits at once.
'use strict';

const { greeting, say, spin } = require('../protocol.js');

function waitAndExit() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 900);
  process.reallyExit(0);
}

say(greeting());
setTimeout(() => spin(100), 200);
setTimeout(waitAndExit, 400);
