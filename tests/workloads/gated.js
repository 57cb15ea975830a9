// A program for `check`: its first argument says how it behaves. It prints what it measured of
// itself on stderr, as one JSON line.
'use strict';

const crypto = require('node:crypto');
const fs = require('node:fs');
const http = require('node:http');
const os = require('node:os');
const { LIFETIME_MS, measure, now, roundsFor, sleep } = require('./protocol.js');

const ownFile = fs.openSync(__filename);

function tell(facts) {
  console.error(JSON.stringify({ pid: process.pid, ...facts }));
}

function line() {
  return Number(/:(\d+):\d+\)?$/.exec(new Error().stack.split('\n')[2])[1]);
}

function cpuMs() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

function blocker(ms) {
  const [end, at] = [Date.now() + ms, line() + 1];
  while (Date.now() <= end);
  return at;
}

const behaviours = {
  healthy: () => sleep(150),
  block: () => tell({ line: blocker(Number(process.argv[3])) }),
  /** Lets any neighbour go before the collector's helpers, and collects until one is held up. */
  async garbage() {
    const helpers = fs.readdirSync('/proc/self/task').filter((tid) => Number(tid) !== process.pid);
    for (const tid of helpers) os.setPriority(Number(tid), 19);
    globalThis.kept = Array.from({ length: 50_000 }, (_, id) => ({ id, name: `r${id}` }));
    let pause;
    do {
      await sleep(5);
      pause = measure(globalThis.gc);
    } while (pause.duration_ns < Number(process.argv[3]) * 1e6);
    // Node waits for them as it exits, too.
    for (const tid of helpers) os.setPriority(Number(tid), 0);
    await sleep(300);
    tell(pause);
  },
  read() {
    fs.readSync(ownFile, Buffer.alloc(1));
    process.reallyExit(0);
  },
  backtrack() {
    const words = /^(\w+\s?)+$/;
    for (let text = 'a!'; measure(() => words.test(text)).duration_ns < 400e6; ) text = `a${text}`;
  },
  fail: () => process.exit(7),
  hang() {
    process.on('SIGTERM', () => {});
    tell({ line: blocker(0) });
    blocker(LIFETIME_MS);
  },
  linger: () => sleep(LIFETIME_MS),
  stop() {
    const script = `kill -STOP ${process.pid}; sleep 0.3; kill -CONT ${process.pid}`;
    require('node:child_process').spawn('sh', ['-c', script]);
    blocker(60);
  },
  spin() {
    const end = now() + 600e6;
    const again = () => now() < end && setImmediate(again);
    again();
  },
  pool() {
    const rounds = roundsFor(20);
    for (let n = 0; n < 24; n++) crypto.pbkdf2('a', 'b', rounds, 32, 'sha256', () => {});
  },
  serve() {
    blocker(200);
    const server = http.createServer((request, response) => {
      if (request.url === '/slow') for (const end = cpuMs() + 150; cpuMs() < end; ) blocker(5);
      response.end();
    });
    // A load that fails at once may have it ended as soon as it listens.
    tell({});
    setTimeout(() => server.listen(0, '127.0.0.1'), 20);
    setTimeout(() => process.exit(1), LIFETIME_MS);
  },
  fetch() {
    blocker(200);
    http.get(`http://127.0.0.1:${process.env.PORT}${process.argv[3]}`, { agent: false }, (response) => response.resume());
  },
};

if (process.argv[2] === 'early') {
  // It is due before the loop first polls.
  setTimeout(behaviours.block, 1);
  setTimeout(() => {}, 500);
  blocker(5);
} else {
  setTimeout(behaviours[process.argv[2]], 50);
}
