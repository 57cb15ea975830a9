// Stalls of each cause, and the loads that must not be taken for a slow callback.
'use strict';

const { execFileSync, execSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const net = require('node:net');
const path = require('node:path');
const { PerformanceObserver, performance } = require('node:perf_hooks');
const { now, say, serve, sleep, spin } = require('../protocol');
const { alone, here, since, until, witness } = require('./site');

const MS = 150;
const folder = process.argv[2];
let sum = 0;

function crunch(ms) {
  for (const end = until(ms); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
  return sum;
}

async function crunchUntil(isEnough, ms) {
  let usedNs;
  const span = await alone(() => {
    const before = process.cpuUsage();
    say({});
    do {
      crunch(ms);
      const { user, system } = process.cpuUsage(before);
      usedNs = (user + system) * 1000;
    } while (!isEnough(usedNs));
  });
  return { ...span, cpu_ns: usedNs };
}

function fifo(name) {
  const file = path.join(folder, name);
  execFileSync('mkfifo', [file]);
  return file;
}

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

async function connect(port) {
  const socket = net.connect(port, '127.0.0.1');
  await once(socket, 'connect');
  return socket;
}

/** Adds `gc_ns`: the collector's time within the span, as V8 reports it. */
async function withCollections(planted) {
  const entries = [];
  const observer = new PerformanceObserver((list) => entries.push(...list.getEntries()));
  observer.observe({ entryTypes: ['gc'] });
  const span = await planted();
  await sleep(10);
  observer.disconnect();
  const from = performance.now() - (now() - span.start_ns) / 1e6;
  const to = from + span.duration_ns / 1e6;
  const within = entries.filter(({ startTime }) => from - 1 <= startTime && startTime < to);
  return { ...span, gc_ns: Math.round(within.reduce((ms, gc) => ms + gc.duration, 0) * 1e6) };
}

const commands = {
  async fifo() {
    const file = fifo('settings');
    spawn('sh', ['-c', 'exec 3>"$0"; sleep 0.15; echo ready >&3', file], { stdio: 'ignore' });
    const span = await alone(function loadSettings() {
      fs.readFileSync(here(file));
    });
    return { ...span, path: file };
  },

  execSync: () =>
    alone(function runTool() {
      execSync(here('exec sleep 0.15'));
    }),

  atomics: () =>
    alone(function takeLock() {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, here(MS));
    }),

  async pino() {
    const pino = require('pino');
    const file = fifo('log');
    const fd = fs.openSync(file, fs.constants.O_RDWR | fs.constants.O_NONBLOCK);
    const log = pino(pino.destination({ fd, sync: true }));
    const text = 'x'.repeat(100_000);
    spawn('sh', ['-c', 'sleep 0.2; exec cat "$0"', file], { stdio: 'ignore' });
    const span = await alone(function logRequest() {
      log.info(here(text));
    });
    return { ...span, fd };
  },

  /** A timer falls due while the callback of a file read runs. */
  async lateTimer() {
    const due = now() + 100e6;
    const fired = new Promise((resolve) => setTimeout(() => resolve(now()), 100));
    const span = await new Promise((resolve) => {
      fs.readFile(__filename, function onFile() {
        const start = now();
        for (const end = until(200); Date.now() < end; ) for (let i = 0; i < 2e4; i++) sum ^= i;
        resolve(since(start));
      });
    });
    return { ...span, late_ns: (await fired) - due };
  },

  /** A slow request, just after a quick one on another port. */
  async request() {
    let done;
    const handled = new Promise((resolve) => (done = resolve));
    // An HTTP response would leave a timer behind, for its cached date.
    const quick = await connect(await listen(net.createServer((socket) => socket.pipe(socket))));
    const port = await listen(http.createServer(() => done(witness(() => crunch(MS)))));
    const slow = await connect(port);
    quick.write('ping');
    await once(quick, 'data');
    await sleep(5);
    slow.write('GET / HTTP/1.1\r\nHost: test\r\n\r\n');
    return { ...(await handled), local: `127.0.0.1:${port}`, peer: `127.0.0.1:${slow.localPort}` };
  },

  /**
   * Requests of 5 ms each, all sent before the loop next polls. A task of V8's may be ready with
   * them, so `events` is libuv's own count where Node has it.
   */
  async burst(count) {
    const counted = () => performance.nodeTiming.uvMetricsInfo?.events;
    const server = http.createServer((_, response) => spin(5) && response.end());
    let events = Number(count);
    server.once('request', () => {
      const before = counted();
      if (before !== undefined) setImmediate(() => (events = counted() - before));
    });
    const port = await listen(server);
    const sockets = [];
    while (sockets.length < count) sockets.push(await connect(port));
    await sleep(10);
    const start = now();
    sockets.forEach((socket) => socket.write('GET / HTTP/1.1\r\nHost: test\r\n\r\n'));
    await Promise.all(sockets.map((socket) => once(socket, 'data')));
    return { ...since(start), events };
  },

  parse() {
    const row = JSON.stringify({ id: 1, price: 2.5, tags: ['a', 'b'], owner: { name: 'someone' } });
    const text = Buffer.from(`[${`${row},`.repeat(200_000)}0]`).toString();
    return withCollections(() =>
      alone(function parseBody() {
        for (const end = until(MS); Date.now() < end; ) globalThis.rows = JSON.parse(here(text));
      }),
    );
  },

  /** Needs `--expose-gc`, and the heap that `parse` leaves. */
  collect: () =>
    withCollections(() =>
      alone(function collect() {
        for (const end = until(MS); Date.now() < end; ) globalThis.gc();
      }),
    ),

  /** Each fork copies the page tables of all this memory. */
  async fork() {
    const ballast = Array.from({ length: 4096 }, () => Buffer.alloc(128 << 10, 1));
    const span = await alone(function startHelpers() {
      for (const end = until(MS); Date.now() < end; ) spawn('/bin/true', { stdio: 'ignore' });
    });
    return { ...span, buffers: ballast.length };
  },

  /** Says that it has begun, stalls, and tells how much CPU the process got meanwhile. */
  crunch: (ms) => crunchUntil(() => true, Number(ms)),

  /** The same for this much CPU time, however long that takes. */
  work: (ms) => crunchUntil((usedNs) => usedNs >= ms * 1e6, 5),

  /** Says that the timer is set, then gives the span by which it was late. */
  async timer(ms) {
    const due = now() + ms * 1e6;
    const fired = sleep(Number(ms));
    say({});
    await fired;
    return since(due);
  },

  /** Serves short requests, and a large download at `/download`. */
  async listen() {
    const chunk = Buffer.alloc(1 << 20);
    const server = http.createServer(async (request, response) => {
      if (request.url === '/download') {
        for (let i = 0; i < 32; i++) if (!response.write(chunk)) await once(response, 'drain');
      } else {
        spin(0.5);
      }
      response.end();
    });
    return { port: await listen(server) };
  },

  /** Real work, cut into slices of 5 ms. */
  async slices(count) {
    const start = now();
    for (let slice = 0; slice < count; slice++) {
      await new Promise(setImmediate);
      crunch(5);
    }
    return since(start);
  },
};

serve(commands);
