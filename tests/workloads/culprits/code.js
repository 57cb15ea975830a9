// Stalls in each kind of JavaScript function. Each hot loop is on one line, with its `until`.
'use strict';

const { once } = require('node:events');
const fs = require('node:fs');
const v8 = require('node:v8');
const vm = require('node:vm');
const { Worker, isMainThread, parentPort } = require('node:worker_threads');
const { now, serve, sleep } = require('../protocol');
const { alone, here, since, until, witness } = require('./site');

const MS = 100;
let sum = 0;

function addUp(ms = MS) {
  sum = 1;
  for (const end = until(ms); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum = (sum * 31 + i) & 0xffff;
  return sum;
}

class Report {
  constructor(ms) {
    for (const end = until(ms); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
  }

  render() {
    for (const end = until(MS); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
  }
}

async function afterAwait() {
  await sleep(5);
  const start = now();
  for (const end = until(MS); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
  return since(start);
}

function größeÄndern() {
  for (const end = until(MS); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
}

// V8 keeps the name above in one byte a character, and this one in two.
function 集計する() {
  for (const end = until(MS); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
}

function validate(text) {
  return /^(a+)+$/.test(here(text));
}

/** A text on which `validate` backtracks for at least `MS`, in a single call. */
async function hardText() {
  for (let text = 'aaaaaaaaaaaaaaa!'; ; text = `a${text}`) {
    const tries = [0, 1].map(() => witness(() => validate(text)).duration_ns);
    if (Math.min(...tries) > (MS / 16) * 1e6) return `aaaa${text}`;
    await sleep(1);
  }
}

function scramble(x, notes) {
  for (let i = notes ? here(0) : 0; i < 200; i++) x = (Math.imul(x, 31) + i) | 0;
  return x;
}

function scrambleAll(rounds) {
  let x = 0;
  for (let round = 0; round < rounds; round++) x = scramble(x, false);
  return x;
}

function descend(depth) {
  return depth === 0 ? addUp() : descend(depth - 1) + 1;
}

/** Compiles a call of one of V8's test functions, on an argument `f`. */
function intrinsic(name) {
  v8.setFlagsFromString('--allow-natives-syntax');
  return vm.runInThisContext(`(f) => %${name}(f)`);
}

/** Does 300 ms of work in small steps, each queued by the one before. */
function chain(enqueue) {
  return new Promise((resolve) => {
    setTimeout(() => {
      const start = now();
      const end = Date.now() + 3 * MS;
      enqueue(function step() {
        for (let i = 0; i < 5e3; i++) sum ^= i;
        if (Date.now() < end) enqueue(step);
        else setTimeout(resolve, 5, since(start));
      });
    }, 5);
  });
}

const commands = {
  commonjs: () => alone(addUp),
  async module() {
    const { tally } = await import('./module.mjs');
    return alone(() => tally(MS));
  },
  method() {
    const report = new Report(0);
    return alone(() => report.render());
  },
  construct: () => alone(() => new Report(MS)),
  anonymous: () =>
    alone(() => {
      for (const end = until(MS); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
    }),
  async: afterAwait,
  latin1: () => alone(größeÄndern),
  utf16: () => alone(集計する),
  async regexp() {
    const text = await hardText();
    return alone(() => validate(text));
  },

  /** Stalls once `addUp` has reached the highest tier that the flags allow. */
  async warm() {
    for (let round = 0; round < 20; round++) await sleep(1).then(() => addUp(2));
    return alone(addUp);
  },

  async inlined() {
    scramble(0, true);
    intrinsic('PrepareFunctionForOptimization')(scramble);
    intrinsic('PrepareFunctionForOptimization')(scrambleAll);
    scrambleAll(5);
    intrinsic('OptimizeFunctionOnNextCall')(scrambleAll);
    scrambleAll(5);
    return alone(() => {
      for (const end = Date.now() + MS; Date.now() < end; ) scrambleAll(1000);
    });
  },

  nextTick: () => chain(process.nextTick),
  promises: () => chain((step) => Promise.resolve().then(step)),

  async worker() {
    const worker = new Worker(__filename);
    await once(worker, 'message');
    await sleep(300);
    worker.postMessage('go');
    const [answer] = await once(worker, 'message');
    return answer;
  },

  recursion: (depth) => alone(() => descend(Number(depth))),

  hugeNames(length) {
    const name = 'n'.repeat(length);
    const source = `(function ${name}(end) { while (Date.now() < end); })`;
    const huge = vm.runInThisContext(source, { filename: `/${'f'.repeat(length)}.js` });
    huge(0);
    return alone(() => huge(until(MS)));
  },
};

if (isMainThread) {
  serve(commands);
} else {
  const tid = Number(fs.readlinkSync('/proc/thread-self').split('/').pop());
  parentPort.on('message', async () => parentPort.postMessage({ ...(await alone(addUp)), tid }));
  parentPort.postMessage('ready');
}
