// Busy in short callbacks. Each command runs for so many milliseconds, and answers with the time that
// each function took by its own clock.
'use strict';

const { now, serve } = require('../protocol.js');

const cell = new Int32Array(new SharedArrayBuffer(4));
// Filling it gives a function time of its own, without which DevTools does not list it.
const scratch = new Int32Array(200);

function encode(until) {
  while (performance.now() < until) for (let at = 0; at < scratch.length; at++) scratch[at] += at;
}

function validate(until) {
  while (performance.now() < until) for (let at = 0; at < scratch.length; at++) scratch[at] ^= at;
}

function waitForLock(until) {
  Atomics.wait(cell, 0, 0, until - performance.now());
}

/** `steps` gives the functions of one round, each with the time at which it ends. */
async function rounds(ms, pause, steps) {
  const spent = {};
  for (const end = now() + ms * 1e6; now() < end; ) {
    await new Promise(pause);
    for (const [step, until] of steps(performance.now())) {
      const began = now();
      step(until);
      spent[step.name] = (spent[step.name] ?? 0) + now() - began;
    }
  }
  return spent;
}

const mixed = (from) => [
  [encode, from + 2.5],
  [validate, from + 4],
  [waitForLock, from + 5],
];

/** Keeps to a grid of 1 ms, which is the period of 1,000 samples a second. */
const periodic = (from) => [
  [validate, Math.floor(from) + 0.25],
  [encode, Math.floor(from) + 1],
];

serve({
  busy: (ms) => rounds(ms, (next) => setImmediate(next), mixed),
  paced: (ms) => rounds(ms, (next) => setTimeout(next, 10), mixed),
  periodic: (ms) => rounds(ms, (next) => setImmediate(next), periodic),
});
