// The ways in which a handler comes to block. None is given the request, unless it is about that.
'use strict';

const { AsyncLocalStorage } = require('node:async_hooks');
const fs = require('node:fs');
const { Readable, Transform, Writable, promises } = require('node:stream');
const { now, sleep } = require('../protocol');

const kept = new Array(2000);

/** Keeps the collector busy, and gives the span in the form that the client looks for. */
function block(ms) {
  const start = now();
  for (let round = 0; now() < start + ms * 1e6; round++) {
    for (let at = 0; at < 50; at++) kept[(round * 50 + at) % kept.length] = { round, text: `item ${at}` };
  }
  return `span:${start}:${now() - start}:`;
}

/** What a request asks for. Those of the background load wait, and hardly block. */
function planOf(headers, input) {
  const [shape, ms, wait] = headers['x-plan'].split(' ');
  return { shape, ms: Number(ms), wait: Number(wait), input: shape === 'body' ? input : undefined };
}

async function blockLater(ms, wait) {
  await sleep(wait);
  return block(ms);
}

async function blockAtOnce(ms) {
  await null;
  return block(ms);
}

async function loadRows(ms, wait) {
  await sleep(1);
  const rows = await blockLater(ms, wait); // line: loadRows
  return rows;
}

function query(ms, wait, done) {
  setTimeout(() => fs.stat('/', () => done(block(ms))), wait);
}

async function* produce(ms, wait) {
  await sleep(wait);
  yield block(ms);
}

function source(wait) {
  return Readable.from(produce(0, wait));
}

function blocking(ms) {
  return new Transform({ transform: (_chunk, _encoding, done) => done(null, block(ms)) });
}

// A timer that blocks for no request. It has the latest request at hand, as a cache might.
const chores = [];
function startChores(storage) {
  let latest;
  setInterval(function doChores() {
    const chore = chores.shift();
    if (chore && latest) chore.done(chore.work());
  }, 5).unref();
  return (request, next) => {
    latest = request;
    return storage.run({ request }, next);
  };
}
const chore = (work) => new Promise((done) => chores.push({ work, done }));

const detached = [];
const open = new Set();
const touch = (request) => block(0.5) + request.method;

const shapes = {
  handler: ({ ms }) => block(ms),
  body: ({ ms, wait, input }) => new Promise((resolve) => {
    input.on('end', () => setTimeout(resolve, wait, block(ms))).resume();
  }),
  callback: ({ ms, wait }) => new Promise((resolve) => query(ms, wait, resolve)),
  await: ({ ms, wait }) => blockLater(ms, wait),
  nested: async function nested({ ms, wait }) {
    const rows = await loadRows(ms, wait); // line: nested
    return rows;
  },
  // It runs before the promise that it has returned is tied to that of its caller.
  returned: async ({ ms, wait }) => {
    await sleep(wait);
    return blockAtOnce(ms);
  },
  all: async ({ ms, wait }) => (await Promise.all([sleep(1), blockLater(ms, wait)]))[1], // line: all
  allSettled: async ({ ms, wait }) => (await Promise.allSettled([blockLater(ms, wait), sleep(1)]))[0].value,
  race: ({ ms, wait }) => Promise.race([blockLater(ms, wait), new Promise(() => {})]),
  any: ({ ms, wait }) => Promise.any([Promise.reject(new Error('no')), blockLater(ms, wait)]),
  then: ({ ms, wait }) => sleep(wait).then(() => ms).then(block).finally(() => {}),
  generator: async ({ ms, wait }) => {
    for await (const span of produce(ms, wait)) return span;
  },
  iterating: async ({ ms, wait }) => {
    let span;
    for await (const item of produce(0, wait)) span = item && block(ms);
    return span;
  },
  stream: async ({ ms, wait }) => {
    let span = '';
    const sink = new Writable({ write: (chunk, _encoding, done) => done(void (span += chunk)) });
    await promises.pipeline(source(wait), blocking(ms), sink);
    return span;
  },
  // Nobody awaits it, so only AsyncLocalStorage knows whose it is.
  detached: ({ ms, wait }) => {
    setTimeout(runDetached, wait, ms, detached.length);
    return new Promise((resolve) => detached.push(resolve));
  },
  library: async function library({ ms, wait }) {
    const start = now() + wait * 1e6;
    await sleep(wait).then(require('bcryptjs').hashSync.bind(null, 'word', ms > 1 ? 11 : 4)); // line: library
    return `span:${start}:${now() - start}:`;
  },
  timer: ({ ms }) => chore(() => block(ms)),
  broadcast: ({ ms }) => chore(() => {
    const start = now();
    while (now() < start + ms * 1e6) open.forEach(touch);
    return `span:${start}:${now() - start}:`;
  }),
};

function runDetached(ms, index) {
  detached[index](block(ms));
}

const enter = startChores(new AsyncLocalStorage());

/** What a server's first middleware does. Only some requests get a store. */
function track(request, response, next) {
  open.add(request);
  response.on('close', () => open.delete(request));
  return request.headers['x-plan'].startsWith('detached') ? enter(request, next) : next();
}
enter({}, () => {});

module.exports = { block, blocking, planOf, query, source, track, work: (plan) => shapes[plan.shape](plan) };
