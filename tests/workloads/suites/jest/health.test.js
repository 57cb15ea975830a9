import request from 'supertest';
import { createApp } from './app.js';

test('the shop is up', async () => {
  const response = await request(createApp()).get('/health');
  expect(response.status).toBe(200);
  expect(response.body).toEqual({ ok: true });
});
