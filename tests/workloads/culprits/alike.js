// Pairs of stalls that look alike and call for different advice. Its argument is a built addon.c.
'use strict';

const { measure, now, serve, sleep } = require('../protocol');

const MS = 300;

function* until(ms) {
  for (const end = now() + ms * 1e6; now() < end; ) yield;
}

function crunch(rounds) {
  let sum = 0;
  for (let round = 0; round < rounds; round++) sum = (sum * 31 + round) % 65_521;
  return sum;
}

/** Runs `work` in a stretch of its own, and gives its span. */
async function alone(work) {
  await sleep(10);
  const start = now();
  await work();
  const span = { start_ns: start, duration_ns: now() - start };
  await sleep(10);
  return span;
}

function rank(orders) {
  return orders.sort((a, b) => crunch(400) && a - b);
}

const text = 'lorem ipsum dolor sit amet '.repeat(2000);
const patterns = Array.from({ length: 6000 }, (_, id) => new RegExp(`\\b[a-z]+${id}\\b`));
const rows = Array.from({ length: 20 }, (_, id) => ({ id, title: `Order ${id}`, cents: id / 7 }));
const table = Array(40_000).fill(rows);

serve({
  sortAfterAwait: () =>
    alone(async () => {
      await null;
      rank(Array.from({ length: 15_000 }, (_, id) => (id * 7919) % 15_013));
    }),
  awaitInLoop: () =>
    alone(async () => {
      for (const nothing of until(MS)) crunch((await nothing) ?? 100_000);
    }),
  oneTick: () => alone(() => new Promise((resolve) => process.nextTick(() => resolve(crunch(8e7))))),
  manyTicks: () =>
    alone(() => {
      const turns = until(MS);
      const tick = (resolve) => (crunch(100_000) && turns.next().done ? resolve() : process.nextTick(tick, resolve));
      return new Promise(tick);
    }),
  harmlessPatterns: () => alone(() => patterns.filter((pattern) => pattern.test(text.slice(0, 20_000)))),
  backtracking: () => alone(() => /^(a+)+$/.test(`${'a'.repeat(23)}!`)),
  smallJson: () => alone(() => table.forEach((part) => JSON.stringify(part))),
  largeJson: () => alone(() => JSON.stringify(table)),
  async addon() {
    const { hash } = require(process.argv[2]);
    await sleep(10);
    return measure(() => hash());
  },
});
