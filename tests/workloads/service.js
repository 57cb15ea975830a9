// A Node service that idles, works or blocks on command, and reports what it measured of itself.
'use strict';

const { execSync } = require('node:child_process');
const cluster = require('node:cluster');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const { performance } = require('node:perf_hooks');
const { Worker, isMainThread, parentPort } = require('node:worker_threads');
const { plant } = require('./plant');
const { LIFETIME_MS, measure, now, serve, sleep, spin } = require('./protocol');

/** Calls `step` from a chain of `schedule` callbacks until it returns false. */
function chain(schedule, step) {
  return new Promise((resolve) => {
    const next = () => (step() ? schedule(next) : resolve());
    schedule(next);
  });
}

// Each runs while `more()` holds, and calls `mark` wherever its utilization changes.
const loads = {
  idle: (ms) => sleep(ms),
  half: (ms, more, mark) =>
    chain(
      (next) => setTimeout(next, 5),
      () => {
        mark();
        spin(5);
        mark();
        return more();
      },
    ),
  saturated: (ms, more) => chain(setImmediate, () => spin(2) && more()),
  empty: (ms, more) => chain(setImmediate, more),
};

/** Worker threads and cluster workers, by tid. */
const helpers = new Map();

async function adopt(helper) {
  const [{ tid }] = await once(helper, 'message');
  helpers.set(String(tid), helper);
  return { tid };
}

const commands = {
  /** Blocks in a `timer`, `io`, `immediate` or `close` callback. */
  block: (place, ms) =>
    plant(
      place,
      () => spin(Number(ms)),
      () => spin(1),
    ),

  /** Spends nearly all of the time in the kernel. */
  zeros(ms) {
    const [file, buffer] = [fs.openSync('/dev/zero'), Buffer.alloc(16 << 20)];
    return measure(() => {
      for (const end = now() + ms * 1e6; now() < end; ) fs.readSync(file, buffer);
    });
  },

  execSync: (ms) =>
    plant(
      'timer',
      () => measure(() => execSync(`sleep ${ms / 1000}`)),
      () => measure(() => {}),
    ),

  /** Runs a load, and gives Node's running totals of idle and active time throughout it. */
  async load(kind, ms) {
    const marks = [];
    const mark = () => {
      const { idle, active } = performance.eventLoopUtilization();
      marks.push({ at_ns: now(), idle, active });
    };
    const end = now() + ms * 1e6;
    mark();
    await loads[kind](Number(ms), () => now() < end, mark);
    mark();
    return { marks };
  },

  /** Makes at least this many iterations, with timers, I/O and immediates among them. */
  async churn(passes) {
    let left = Number(passes);
    const timer = setInterval(() => fs.stat(__filename, () => {}), 1);
    await chain(setImmediate, () => spin(0.1) && --left > 0);
    clearInterval(timer);
    await sleep(5);
  },

  /** Blocks in the middle of an empty setImmediate chain. `rest_ns` is the most that its pass took besides. */
  async blockAmidSpin(before, ms) {
    let [previous, latest] = [0, 0];
    const spinFor = (time) => {
      const end = now() + time * 1e6;
      return chain(setImmediate, () => {
        previous = latest;
        latest = now();
        return latest < end;
      });
    };
    await spinFor(before);
    const passBefore = previous;
    const block = spin(Number(ms));
    await spinFor(0);
    block.rest_ns = latest - passBefore - block.duration_ns;
    await spinFor(50);
    return block;
  },

  loopCount: () => ({ count: performance.nodeTiming.uvMetricsInfo?.loopCount }),

  async listen() {
    const server = http.createServer((request, response) => response.end(`${request.url}\n`));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return { port: server.address().port };
  },

  worker: () => adopt(new Worker(__filename)),
  fork: () => adopt(cluster.fork()),

  /** Passes a command on to a worker thread or a cluster worker. */
  async tell(tid, ...command) {
    const helper = helpers.get(tid);
    if (helper instanceof Worker) helper.postMessage(command);
    else helper.send(command);
    const [answer] = await once(helper, 'message');
    return answer;
  },

  terminate: async (tid) => ({ status: await helpers.get(tid).terminate() }),
  exit: (status) => process.exit(Number(status)),
};

function help(port, reply) {
  setTimeout(() => process.exit(1), LIFETIME_MS).unref();
  port.on('message', async ([name, ...args]) => reply((await commands[name](...args)) ?? {}));
  const tid = Number(fs.readlinkSync('/proc/thread-self').split('/').pop());
  setImmediate(() => reply({ tid }));
}

if (!isMainThread) help(parentPort, (answer) => parentPort.postMessage(answer));
else if (cluster.isWorker) help(process, (answer) => process.send(answer));
else serve(commands);
