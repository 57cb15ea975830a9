// Works for 10 ms in each of the callbacks that tutorials on the event loop use. At its exit it
// prints their spans, in the order in which they ran.
'use strict';

const fs = require('node:fs');
const http = require('node:http');
const { say, spin } = require('./protocol');

const spans = [];
const work = (name) => spans.push({ name, ...spin(10) });

setTimeout(() => work('setTimeout'), 0);
setImmediate(() => work('setImmediate'));

fs.readFile(__filename, () => {
  work('readFile');
  setTimeout(() => work('setTimeout after readFile'), 0);
  setImmediate(() => work('setImmediate after readFile'));
});

const server = http.createServer((request, response) => {
  work('request');
  response.end();
});

// With no connection left, server.close calls back on the next tick. So it runs in the phase of
// its caller, which here is a socket's close callback.
let open = 2;
function closed() {
  if (--open === 0) server.close(() => work('server.close'));
}

server.on('connection', (socket) => socket.on('close', closed));
server.listen(0, '127.0.0.1', () => {
  const request = http.get({ host: '127.0.0.1', port: server.address().port, agent: false });
  request.on('socket', (socket) => socket.on('close', closed));
  request.on('response', (response) => {
    work('response');
    response.resume();
  });
});

process.on('exit', () => spans.forEach(say));
