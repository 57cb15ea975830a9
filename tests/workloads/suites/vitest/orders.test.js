import { expect, test } from 'vitest';
import request from 'supertest';
import { createApp } from './app.js';

test('ten cost less each', async () => {
  const response = await request(createApp()).post('/orders').send({ product: 1, count: 10 });
  expect(response.status).toBe(201);
  expect(response.body).toEqual({ id: 1, cents: 26100 });
});

test('an order needs a product', async () => {
  const response = await request(createApp()).post('/orders').send({ count: 1 });
  expect(response.status).toBe(400);
  expect(response.body).toEqual({ error: 'no such product' });
});
