// An Express service that hashes passwords with bcryptjs.
'use strict';

const { once } = require('node:events');
const http = require('node:http');
const bcrypt = require('bcryptjs');
const express = require('express');
const { now, serve } = require('../protocol');

const app = express();
app.post('/signup', express.json(), async (request, response) => {
  response.json({ hash: await bcrypt.hash(request.body.password, request.body.cost) });
});
const server = app.listen(0, '127.0.0.1');

async function signUp(cost) {
  const start = now();
  const headers = { 'content-type': 'application/json' };
  const request = http.request(`http://127.0.0.1:${server.address().port}/signup`, { method: 'POST', headers });
  request.end(JSON.stringify({ password: 'correct horse', cost }));
  const [response] = await once(request, 'response');
  response.resume();
  return { start_ns: start, duration_ns: now() - start };
}

serve({ prepare: () => signUp(6), work: () => signUp(13) });
