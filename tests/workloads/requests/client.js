// Sends requests to the servers that its argument describes. Each has a trace id of its own, and a
// secret in every place where one may be.
'use strict';

const { randomBytes } = require('node:crypto');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const { serve, sleep } = require('../protocol');

const servers = JSON.parse(process.argv[2]);
const agents = { http: new http.Agent({ keepAlive: true }), https: new https.Agent({ keepAlive: true }) };
const sessions = {};
let sent = 0;

function open({ protocol, host, port }, method, path, headers, isFresh) {
  if (protocol.startsWith('http')) {
    const agent = isFresh ? false : agents[protocol];
    return { http, https }[protocol].request({ host, port, method, path, headers, agent, rejectUnauthorized: false });
  }
  const url = `${protocol === 'h2' ? 'https' : 'http'}://${host}:${port}`;
  sessions[url] ??= http2.connect(url, { rejectUnauthorized: false });
  return sessions[url].request({ ':method': method, ':path': path, ...headers }, { endStream: false });
}

/** Gives what the request was, and the span for which the server says that it blocked. */
async function send(name, plan, { isFresh = false, method = servers[name].method ?? ['POST', 'PUT'][sent % 2] } = {}) {
  const [server, trace] = [servers[name], randomBytes(16).toString('hex')];
  const path = server.path.replaceAll('ID', '<i>secret-in-path');
  const request = open(server, method, `${path}?token=secret-in-query`, {
    TraceParent: `00-${trace}-00f067aa0ba902b7-01`,
    authorization: 'Bearer secret-in-authorization',
    cookie: 'session=secret-in-cookie',
    'content-type': 'application/octet-stream',
    'x-plan': plan,
    'x-request-id': `request-${++sent}`,
  }, isFresh);
  const id = `request-${sent}`;
  request.end(method === 'GET' ? undefined : 'secret-in-body');
  const response = await new Promise((resolve, reject) => request.on('response', resolve).on('error', reject));
  let text = '';
  for await (const chunk of server.protocol.startsWith('http') ? response : request) text += chunk;
  const [, start, duration] = /span:(\d+):(\d+):/.exec(text) ?? [text, console.error(name, plan, text)];
  return { start_ns: Number(start), duration_ns: Number(duration), method, path, trace_id: trace, request_id: id };
}

const times = (count, make) => Array.from({ length: Number(count) }, (_, index) => make(index));

serve({
  /** Keeps so many requests in flight, in these shapes, after one of each to each server. */
  async load(count, wait, ...shapes) {
    const names = Object.keys(servers);
    const can = (name) => shapes.filter((shape) => !servers[name].lacks?.includes(shape));
    for (const name of names) await Promise.all(can(name).map((shape) => send(name, `${shape} 0 1`)));
    times(count, async (index) => {
      const name = names[index % names.length];
      for (let turn = index; ; turn++) {
        await send(name, `${can(name)[turn % can(name).length]} 0 ${Math.ceil(wait * (0.5 + Math.random()))}`);
      }
    });
  },
  plant: (name, shape, ms, method) => send(name, `${shape} ${ms} 3`, { method }),
  /** Plants a stall while some requests wait, and sends more during it: on open connections, and on new ones. */
  async hold(name, shape, waiting, late, fresh) {
    await Promise.all(times(Number(waiting) + Number(late) + 1, () => send(name, 'await 0 100')));
    const others = times(waiting, () => send(name, 'await 0 500'));
    await sleep(100);
    const planted = send(name, `${shape} 300 3`);
    await sleep(60);
    others.push(...times(late, () => send(name, 'await 0 1')));
    others.push(...times(fresh, () => send(name, 'await 0 1', { isFresh: true })));
    await Promise.all(others);
    return planted;
  },
  /** Keeps a few requests in flight for each `server:shape:ms`, and gives the time that each blocked for. */
  async mix(ms, ...parts) {
    const [end, blocked] = [Date.now() + Number(ms), {}];
    await Promise.all(parts.flatMap((part) => times(2, async () => {
      const [name, shape, length] = part.split(':');
      while (Date.now() < end) {
        const { duration_ns: ns } = await send(name, `${shape} ${length} 1`, { method: 'PUT' });
        blocked[name] = (blocked[name] ?? 0) + ns;
      }
    })));
    return blocked;
  },
});
