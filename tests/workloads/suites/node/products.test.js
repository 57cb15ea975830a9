import assert from 'node:assert/strict';
import { test } from 'node:test';
import request from 'supertest';
import { createApp } from './app.js';

test('a product is found by its id', async () => {
  const response = await request(createApp()).get('/products/2');
  assert.equal(response.status, 200);
  assert.deepEqual(response.body, { id: 2, name: 'Teapot', cents: 1850 });
});

test('an unknown product is not found', async () => {
  const response = await request(createApp()).get('/products/9');
  assert.equal(response.status, 404);
  assert.deepEqual(response.body, { error: 'no such product' });
});
