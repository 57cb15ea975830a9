// Greets, and never comes back: from `top-level` code, from a `callback`, or from a `lock`.
// It takes no stack trace of itself, so V8 has prepared nothing for a reader.
'use strict';

const { LIFETIME_MS, greeting, say } = require('../protocol');

const end = Date.now() + LIFETIME_MS;
const place = process.argv[2];
let turns = 0;

function neverReturns() {
  say(greeting());
  while (true) if ((turns = (turns + 1) & 0xfffff) === 0 && Date.now() > end) process.exit(1); // callback
}

function waitsForever(depth) {
  if (depth > 0) return waitsForever(depth - 1) + 1;
  say(greeting());
  return Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, LIFETIME_MS); // lock
}

if (place === 'top-level') {
  say(greeting());
  while (true) if ((turns = (turns + 1) & 0xfffff) === 0 && Date.now() > end) process.exit(1); // top-level
}
setTimeout(place === 'lock' ? waitsForever : neverReturns, 20, 20);
