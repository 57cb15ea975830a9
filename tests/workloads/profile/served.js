// Serves `middleware.js` on loopback. `profile MS` answers with the samples that V8's own profiler gives
// that file's functions and the collector.
'use strict';

const { Session } = require('node:inspector');
const { promisify } = require('node:util');
const { serve, sleep } = require('../protocol.js');
const app = require('./middleware.js');

const server = app.listen(0, '127.0.0.1');

async function profile(ms) {
  const session = new Session();
  const post = promisify(session.post).bind(session);
  session.connect();
  await post('Profiler.enable');
  await post('Profiler.start');
  await sleep(Number(ms));
  const { nodes } = (await post('Profiler.stop')).profile;
  const hits = {};
  const visit = (node, owner) => {
    const { functionName, url } = node.callFrame;
    const isOwner = url.endsWith('/middleware.js') || functionName === '(garbage collector)';
    const blamed = isOwner ? functionName : owner;
    hits[blamed] = (hits[blamed] ?? 0) + node.hitCount;
    for (const id of node.children ?? []) visit(nodes.find((it) => it.id === id), blamed);
  };
  visit(nodes[0], 'other');
  return hits;
}

serve({ url: () => ({ url: `http://127.0.0.1:${server.address().port}/` }), profile });
