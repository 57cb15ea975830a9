import { expect, test } from 'vitest';
import request from 'supertest';
import { createApp } from './app.js';

test('a product is found by its id', async () => {
  const response = await request(createApp()).get('/products/2');
  expect(response.status).toBe(200);
  expect(response.body).toEqual({ id: 2, name: 'Teapot', cents: 1850 });
});

test('an unknown product is not found', async () => {
  const response = await request(createApp()).get('/products/9');
  expect(response.status).toBe(404);
  expect(response.body).toEqual({ error: 'no such product' });
});
