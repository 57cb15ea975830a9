// The service that the docs call app.js. With `test` as its argument it asks itself once, and ends.
'use strict';

const http = require('node:http');

const isTest = process.argv[2] === 'test';
const server = http.createServer((request, response) => response.end('ok'));
server.listen(isTest ? 0 : (process.env.PORT ?? 3000), '127.0.0.1', () => {
  const { port } = server.address();
  const ask = () => http.get({ host: '127.0.0.1', port, agent: false }, (response) => response.resume());
  if (isTest) setTimeout(() => ask().on('close', () => server.close()), 100);
});
