// Gives libuv's thread pool known work. With the argument `once`, it does one `mix` and ends.
'use strict';

const crypto = require('node:crypto');
const dns = require('node:dns');
const fs = require('node:fs');
const { promisify } = require('node:util');
const zlib = require('node:zlib');
const { greeting, now, roundsFor, say, serve, sleep } = require('./protocol');

const hash = (rounds) => promisify(crypto.pbkdf2)('word', 'salt', rounds, 32, 'sha256');
const slowRounds = roundsFor(150);
const stat = () => promisify(fs.stat)(__filename);

async function timed(work) {
  const start = now();
  await work();
  return { start_ns: start, duration_ns: now() - start };
}

/** Each call here is one piece of work. */
async function mix() {
  const counts = { fs: 300, dns: 5, crypto: 40, zlib: 7 };
  const calls = {
    fs: stat,
    dns: () => dns.promises.lookup('localhost'),
    crypto: () => hash(1),
    zlib: () => new Promise((resolve) => zlib.createDeflateRaw().write('text', resolve)),
  };
  const start = ([kind, length]) => Array.from({ length }, calls[kind]);
  await Promise.all(Object.entries(counts).flatMap(start));
  return counts;
}

const commands = {
  mix,
  stat: () => timed(stat),
  /** Takes every thread with a hash, and times a `stat` behind them. */
  async fill(threads) {
    const hashes = Array.from({ length: Number(threads) }, () => timed(() => hash(slowRounds)));
    const behind = await timed(stat);
    const longest = Math.max(...(await Promise.all(hashes)).map((it) => it.duration_ns));
    return { stat_ns: behind.duration_ns, hash_ns: longest };
  },
  /** Takes two threads, with a hash that outlasts any test and a FIFO's `open`, and queues more. */
  async jam(fifo, stats) {
    hash(2 ** 31 - 1);
    fs.open(fifo, 'r', () => {});
    Array.from({ length: Number(stats) }, stat);
    await sleep(50);
  },
  addon(path) {
    process.dlopen({ exports: {} }, path);
    return sleep(50);
  },
};

if (process.argv[2] === 'once') mix().then((counts) => say({ ...greeting(), counts }));
else serve(commands);
