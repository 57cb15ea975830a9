// Usage: shop.js STORE_PORT [koa|fastify]
// An Express service with routes that hang or leak, and with healthy ones that only look so.
'use strict';

const { once } = require('node:events');
const http = require('node:http');
const net = require('node:net');
const express = require('express');
const { greeting, say, LIFETIME_MS } = require('../protocol');

const POOL_SIZE = 5;
const port = Number(process.argv[2]);
const [free, queue, cache, listeners] = [[], [], [], []];

function release(connection) {
  if (queue.length > 0) queue.shift()(connection);
  else free.push(connection);
}

async function query(text) {
  const connection = free.pop() ?? (await new Promise((resolve) => queue.push(resolve)));
  connection.write(text);
  await once(connection, 'data');
  release(connection);
}

const app = express();
app.get('/ok', async (request, response) => response.json(await query('ping')));
app.get('/db/:id', async (request, response) => response.json(await query('select')));
app.get('/up', (request, response) => http.get({ host: '127.0.0.1', port }, (reply) => reply.pipe(response)));
app.get('/never', () => new Promise(() => {}));
app.get('/poll/:ms', (request, response) => setTimeout(() => response.json([]), Number(request.params.ms)));
app.get('/news', (request, response) => listeners.push(response));
app.get('/events', (request, response) => response.type('text/event-stream').write('data: hello\n\n'));
app.get('/leak', (request, response) => {
  cache.push(Array.from({ length: 4000 }, (_, at) => ({ at, url: request.url + at })));
  response.json(cache.length);
});
setInterval(() => listeners.splice(0).forEach((response) => response.json([])), 7000);

function koa() {
  const [Koa, Router] = [require('koa'), require('@koa/router')];
  return new Koa().use(new Router().get('/never/:id', () => new Promise(() => {})).routes()).callback();
}

function fastify() {
  const site = require('fastify')({ logger: { level: 'error' } });
  site.get('/never/:id', () => new Promise(() => {})).ready();
  return site.routing;
}

const server = http.createServer({ koa, fastify }[process.argv[3]]?.() ?? app);
server.keepAliveTimeout = LIFETIME_MS;
server.on('upgrade', (request, socket) => {
  socket.on('error', () => {}).resume();
  socket.write('HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n');
});
server.listen(0, '127.0.0.1', async () => {
  for (let at = 0; at < POOL_SIZE; at++) release(net.connect(port, '127.0.0.1'));
  await Promise.all(free.map(() => query('ping')));
  say({ ...greeting(), port: server.address().port });
});
process.stdin.on('end', () => process.exit(0)).resume();
setTimeout(() => process.exit(1), LIFETIME_MS).unref();
