import assert from 'node:assert/strict';
import { test } from 'node:test';
import request from 'supertest';
import { createApp } from './app.js';

test('ten cost less each', async () => {
  const response = await request(createApp()).post('/orders').send({ product: 1, count: 10 });
  assert.equal(response.status, 201);
  assert.deepEqual(response.body, { id: 1, cents: 26100 });
});

test('an order needs a product', async () => {
  const response = await request(createApp()).post('/orders').send({ count: 1 });
  assert.equal(response.status, 400);
  assert.deepEqual(response.body, { error: 'no such product' });
});
